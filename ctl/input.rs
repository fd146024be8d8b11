//! What a command reads besides its arguments: files, passwords and signals.

use std::{
    fs,
    io::{self, IsTerminal, Read},
    path::Path,
};

use console::Term;
use tokio::signal::unix::{SignalKind, signal};

use crate::error::{Error, Exit, Result};

pub const BYTE_ORDER_MARK: &str = "\u{feff}";

pub fn file(path: &Path) -> Result<Vec<u8>> {
    fs::read(path).map_err(|error| Error::reading(path, &error))
}

/// Without its byte-order mark, which would hide the first certificate or key from a PEM parser.
pub fn pem(path: impl AsRef<Path>) -> io::Result<Vec<u8>> {
    let bytes = fs::read(path)?;
    Ok(bytes.strip_prefix(BYTE_ORDER_MARK.as_bytes()).unwrap_or(&bytes).to_vec())
}

pub fn stdin() -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    io::stdin().read_to_end(&mut bytes).map_err(|error| stdin_error(&error))?;
    Ok(bytes)
}

pub fn stdin_error(error: &io::Error) -> Error {
    Error::reading(Path::new("standard input"), error)
}

/// Asks on a terminal, and otherwise takes a line of standard input.
pub fn password(user: &str) -> Result<String> {
    let mut line = String::new();
    if io::stdin().is_terminal() {
        let terminal = Term::stderr();
        let prompt = format!("Password for {}: ", user.escape_debug());
        line = terminal.write_str(&prompt).and_then(|()| terminal.read_secure_line()).map_err(|e| stdin_error(&e))?;
    } else {
        io::stdin().read_line(&mut line).map_err(|error| stdin_error(&error))?;
    }
    first_line(&line).ok_or_else(|| Error::new(Exit::Usage, "no password was given"))
}

pub fn password_file(path: &Path) -> Result<String> {
    let text = fs::read_to_string(path).map_err(|error| Error::reading(path, &error))?;
    first_line(&text).ok_or_else(|| Error::new(Exit::Data, format!("{} holds no password", path.display())))
}

fn first_line(text: &str) -> Option<String> {
    text.trim_start_matches(BYTE_ORDER_MARK).lines().next().filter(|line| !line.is_empty()).map(str::to_owned)
}

/// Takes over SIGINT and SIGTERM, and resolves at the first of them.
pub fn interruption() -> Result<impl Future<Output = ()>> {
    let watch =
        |kind| signal(kind).map_err(|error| Error::new(Exit::Software, format!("cannot watch signals: {error}")));
    let (mut interrupt, mut terminate) = (watch(SignalKind::interrupt())?, watch(SignalKind::terminate())?);
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_password_keeps_its_spaces_and_loses_what_an_editor_added() {
        for text in [" pä ss ", " pä ss \n", "\u{feff} pä ss \r\nmore"] {
            assert_eq!(first_line(text).as_deref(), Some(" pä ss "));
        }
        assert_eq!(first_line("\r\n"), None);
    }
}

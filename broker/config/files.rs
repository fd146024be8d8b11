//! Reading configuration files into one list of entries: folders, `include`, and the `$(...)` in values.

use std::collections::BTreeSet;
use std::fmt::{self, Display};
use std::fs;
use std::path::{Path, PathBuf};

use super::syntax::{Statement, Syntax};

/// How deep files may include files, and settings refer to settings. Only a loop goes deeper.
const MAX_DEPTH: usize = 8;

/// A file and line, or something else that a message can name, such as an environment variable.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Origin {
    pub file: PathBuf,
    pub line: Option<usize>,
}

/// Something wrong with the configuration, fatal or not, and where it is.
#[derive(Debug, PartialEq, thiserror::Error)]
#[error("{origin}: {message}")]
pub struct Problem {
    pub origin: Origin,
    pub message: String,
}

/// One setting as its source gives it.
#[derive(Clone)]
pub struct Entry {
    pub origin: Origin,
    pub key: String,
    pub value: String,
}

impl Origin {
    pub fn whole(file: impl Into<PathBuf>) -> Self {
        Self { file: file.into(), line: None }
    }

    pub fn folder(&self) -> &Path {
        self.file.parent().unwrap_or(Path::new(""))
    }

    pub fn problem(&self, message: impl Display) -> Problem {
        Problem { origin: self.clone(), message: message.to_string() }
    }

    pub fn entry(&self, key: &str, value: &str) -> Entry {
        Entry { origin: self.clone(), key: key.into(), value: value.into() }
    }
}

impl Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.file.display())?;
        self.line.map_or(Ok(()), |line| write!(f, ":{line}"))
    }
}

impl Entry {
    pub fn problem(&self, message: impl Display) -> Problem {
        self.origin.problem(format_args!("{}: {message}", self.key.escape_debug()))
    }
}

/// The files that have been read so far.
#[derive(Default)]
pub struct Files {
    pub paths: Vec<PathBuf>,
    pub warnings: Vec<Problem>,
    /// The environment variables that [`Files::entries`] filled in.
    pub variables_used: BTreeSet<String>,
    /// As written, each with the syntax of its file. A key is here once, with its last value.
    written: Vec<(Syntax, Entry)>,
}

impl Files {
    /// Reads a file, or each `.conf` and `.toml` file of a folder in order of name.
    pub fn read(&mut self, path: &Path) -> Result<(), Problem> {
        if !path.is_dir() {
            return self.add(path, &text_of(path)?);
        }
        let listed = fs::read_dir(path).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
        let files: BTreeSet<PathBuf> = listed.map_err(|error| unreadable(path, error))?;
        for file in files {
            let name = file.file_name().unwrap_or_default().to_string_lossy().to_ascii_lowercase();
            if !name.starts_with('.') && (name.ends_with(".conf") || name.ends_with(".toml")) {
                self.add(&file, &text_of(&file)?)?;
            }
        }
        Ok(())
    }

    /// Takes `text` as the content of `file`, whose name picks the syntax.
    pub fn add(&mut self, file: &Path, text: &str) -> Result<(), Problem> {
        self.add_at_depth(file, text, Syntax::of(file), 0)
    }

    fn add_at_depth(&mut self, file: &Path, text: &str, syntax: Syntax, depth: usize) -> Result<(), Problem> {
        self.paths.push(file.into());
        let at = |line| Origin { file: file.into(), line: Some(line) };
        for (line, statement) in syntax.statements(text).map_err(|(line, message)| at(line).problem(message))? {
            match statement {
                Statement::Set { key, value } => {
                    self.written.retain(|(_, earlier)| earlier.key != key);
                    self.written.push((syntax, Entry { origin: at(line), key, value }));
                }
                Statement::Include(names) => self.include(&at(line), &names, depth + 1)?,
            }
        }
        Ok(())
    }

    fn include(&mut self, origin: &Origin, names: &str, depth: usize) -> Result<(), Problem> {
        let problem = |message: &dyn Display| origin.problem(format_args!("include {names}: {message}"));
        if depth > MAX_DEPTH {
            return Err(problem(&"the files include each other in a loop"));
        }
        let pattern = Path::new(&glob::Pattern::escape(&origin.folder().to_string_lossy())).join(names);
        let found = glob::glob(&pattern.to_string_lossy()).map_err(|error| problem(&error))?;
        let found: Vec<_> = found.collect::<Result<_, _>>().map_err(|error| problem(&error))?;
        if found.is_empty() && !names.contains('*') {
            self.warnings.push(problem(&"there is no such file"));
        }
        for file in found {
            let text = fs::read_to_string(&file).map_err(|error| problem(&format_args!("cannot read it: {error}")))?;
            self.add_at_depth(&file, &text, Syntax::RabbitmqConf, depth)?;
        }
        Ok(())
    }

    /// Every setting, with each `$(...)` filled in.
    pub fn entries(&mut self) -> Result<Vec<Entry>, Problem> {
        let mut entries = Vec::new();
        for index in 0..self.written.len() {
            let entry = self.written[index].1.clone();
            let value = self.expanded(index, 0).map_err(|message| entry.problem(message))?;
            entries.push(Entry { value, ..entry });
        }
        Ok(entries)
    }

    /// As in RabbitMQ, `$(<FILE)` is a file's content, and `$(NAME)` another setting or an environment variable.
    fn expanded(&mut self, index: usize, depth: usize) -> Result<String, String> {
        let (syntax, Entry { origin, value, .. }) = self.written[index].clone();
        if syntax == Syntax::Toml {
            return Ok(value);
        }
        if depth > MAX_DEPTH {
            return Err("the settings refer to each other in a loop".into());
        }
        let (mut expanded, mut text) = (String::new(), value.as_str());
        while let Some((before, rest)) = text.split_once("$(")
            && let Some((name, after)) = rest.split_once(')')
        {
            let replacement = if let Some(file) = name.strip_prefix('<') {
                value_in_file(&origin.folder().join(file.trim())).map_err(|problem| problem.to_string())?
            } else if let Some(other) = self.written.iter().position(|(_, entry)| entry.key == name) {
                self.expanded(other, depth + 1)?
            } else {
                self.variables_used.insert(name.into());
                std::env::var(name).map_err(|_| format!("the environment variable {name:?} is not set"))?
            };
            expanded.extend([before, &replacement]);
            text = after;
        }
        Ok(expanded + text)
    }
}

/// The content of a file that holds one value, such as a password, without what an editor adds around it.
pub fn value_in_file(file: &Path) -> Result<String, Problem> {
    Ok(text_of(file)?.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']).into())
}

fn text_of(file: &Path) -> Result<String, Problem> {
    fs::read_to_string(file).map_err(|error| unreadable(file, error))
}

fn unreadable(path: &Path, error: std::io::Error) -> Problem {
    Origin::whole(path).problem(format_args!("cannot read it: {error}"))
}

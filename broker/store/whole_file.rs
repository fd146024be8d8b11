//! Small files that are replaced whole. Each holds two copies with a checksum, as nothing else could stand in for it.

use std::io;

use super::OpenError;
use super::volume::{FORMAT_VERSION, PREAMBLE_LEN, Volume, after_preamble, newer_format, preamble};

pub struct WholeFile {
    pub version: u32,
    pub payload: Vec<u8>,
}

/// After any crash the file is either as it was or as written. Returns the bytes that it takes.
pub fn write(volume: &Volume, name: &str, magic: &[u8; 8], payload: &[u8]) -> io::Result<u64> {
    // One draft serves each kind of file, so crashes leave no more than that behind.
    let draft = format!("{}.new", name.split('-').next().unwrap_or(name));
    let copy = [&preamble(magic)[..], &checksum(FORMAT_VERSION, payload), payload];
    let size = 2 * (PREAMBLE_LEN + 4 + payload.len()) as u64;
    let file = volume.spend_or_make_room(size, || {
        let file = volume.create(&draft)?;
        file.write_at(&[copy, copy].concat(), 0).map(|()| file)
    })?;
    volume.sync(&draft, &*file)?;
    volume.rename(&draft, name)?;
    volume.sync_names().map(|()| size)
}

/// Returns `None` if there is no such file.
pub fn read(volume: &Volume, name: &str, magic: &[u8; 8]) -> Result<Option<WholeFile>, OpenError> {
    let file = match volume.open(name) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        file => file?,
    };
    let half = file.size()? / 2;
    let mut copy = vec![0; half as usize];
    let (mut unread, mut newer) = (None, None);
    for offset in [0, half] {
        if let Err(error) = file.read_at(&mut copy, offset) {
            unread = Some(error);
        } else if let Some(whole) = verify(magic, &copy) {
            match unread {
                Some(error) => {
                    tracing::warn!("the first copy in {name} cannot be read, so its second is used: {error}")
                }
                None if offset > 0 => {
                    volume.keep_damaged(name, name, 0, "its second copy is whole, so nothing is lost")
                }
                None => {}
            }
            return Ok(Some(whole));
        } else {
            newer = newer.or(newer_format(name, magic, &copy));
        }
    }
    Err(newer.or(unread.map(OpenError::Io)).unwrap_or(OpenError::CheckpointLost))
}

fn verify(magic: &[u8; 8], copy: &[u8]) -> Option<WholeFile> {
    let (version, rest) = after_preamble(magic, copy)?;
    let (stored, payload) = rest.split_first_chunk()?;
    (checksum(version, payload) == *stored).then(|| WholeFile { version, payload: payload.to_vec() })
}

/// From format 3 on it starts from the version, so that a changed bit cannot pass a file off as an older one.
fn checksum(version: u32, payload: &[u8]) -> [u8; 4] {
    let mut hasher = crc32fast::Hasher::new_with_initial(if version < 3 { 0 } else { version });
    hasher.update(payload);
    hasher.finalize().to_le_bytes()
}

//! Recovery from files that real work wrote and something then damaged. It may refuse to start and may lose messages,
//! but must not panic or serve a damaged one.
//!
//! Random bytes would fail the first checksum. So the damage includes what has good ones: bytes from another place,
//! file or time.

#![no_main]

use arbitrary::Arbitrary;
use leveret::store::disk::Disk;
use leveret_fuzz::disk::FakeDisk;
use leveret_fuzz::script::Step;
use leveret_fuzz::world::World;

/// Files and offsets are taken modulo those that there are.
#[derive(Arbitrary, Debug)]
enum Damage {
    Overwrite { at: u16, bytes: Vec<u8> },
    Flip { at: u16, bit: u8 },
    Zero { at: u16, len: u16 },
    Resize { len: u16 },
    Remove,
    Copy { source: u8, from: u16, at: u16, len: u16 },
    ReplaceWith { source: u8 },
    SaveAs { prefix: bool, number: u8 },
}

fn overwrite(file: &mut [u8], at: u16, bytes: &[u8]) {
    let at = usize::from(at) % (file.len() + 1);
    let len = bytes.len().min(file.len() - at);
    file[at..at + len].copy_from_slice(&bytes[..len]);
}

fn inflict(disk: &FakeDisk, file: u8, damage: &Damage) {
    let files = disk.files();
    if files.is_empty() {
        return;
    }
    let name_of = |file: u8| &files[usize::from(file) % files.len()].0;
    let content = |file| {
        let mut copy = Vec::new();
        disk.tamper(name_of(file), |bytes| copy.clone_from(bytes));
        copy
    };
    let (mut name, mut bytes) = (name_of(file).clone(), content(file));
    match *damage {
        Damage::Overwrite { at, bytes: ref new } => overwrite(&mut bytes, at, new),
        Damage::Flip { at, bit } => {
            let at = usize::from(at) % (bytes.len() + 1);
            bytes.get_mut(at).into_iter().for_each(|byte| *byte ^= 1 << (bit % 8));
        }
        Damage::Zero { at, len } => overwrite(&mut bytes, at, &vec![0; len.into()]),
        Damage::Resize { len } => bytes.resize(len.into(), 0),
        Damage::Remove => return disk.remove(&name).unwrap(),
        Damage::Copy { source, from, at, len } => {
            let source = content(source);
            let rest = &source[usize::from(from) % (source.len() + 1)..];
            overwrite(&mut bytes, at, &rest[..rest.len().min(len.into())]);
        }
        Damage::ReplaceWith { source } => bytes = content(source),
        Damage::SaveAs { prefix, number } => {
            name = format!("{}-{}", if prefix { "journal" } else { "segment" }, number % 8);
            disk.create(&name).unwrap();
        }
    }
    disk.tamper(&name, |old| old.clone_from(&bytes));
}

libfuzzer_sys::fuzz_target!(|input: ([Option<(u8, Damage)>; 3], Vec<Step>)| {
    let (damages, script) = input;
    let damage = |disk: &FakeDisk| damages.iter().flatten().for_each(|(file, damage)| inflict(disk, *file, damage));
    if let Ok(world) = World::start().play(&script).restart(damage) {
        world.finish();
    }
});

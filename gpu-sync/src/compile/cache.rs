//! Compiled PTX on disk. Any number of processes may share the folder.
//!
//! An entry is a file that is named after its key. It holds a digest of the rest, the PTX, a NUL and
//! the warnings.

use std::cmp::Reverse;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use sha2::{Digest, Sha256};

use super::Ptx;

const MOST_BYTES: u64 = 256 << 20;
const EXTENSION: &str = "gpu-sync-ptx";

pub(super) fn default_folder() -> Option<PathBuf> {
    match std::env::var_os("GPU_SYNC_CACHE").filter(|folder| !folder.is_empty()) {
        Some(off) if off == "off" => None,
        Some(folder) => Some(folder.into()),
        None => Some(dirs::cache_dir()?.join("gpu-sync")),
    }
}

/// A digest of all that a compile depends on.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Key(String);

impl Key {
    pub(super) fn of<'a>(parts: impl IntoIterator<Item = &'a [u8]>) -> Self {
        let mut digest = Sha256::new();
        for part in parts {
            digest.update(part.len().to_le_bytes());
            digest.update(part);
        }
        Self(format!("{:x}", digest.finalize()))
    }
}

#[derive(Debug)]
pub(super) struct Cache<'a> {
    folder: &'a Path,
    most_bytes: u64,
}

impl<'a> Cache<'a> {
    pub(super) fn new(folder: &'a Path) -> Self {
        Self { folder, most_bytes: MOST_BYTES }
    }

    /// `None` if the entry is missing or damaged.
    pub(super) fn get(&self, key: &Key) -> Option<Ptx> {
        let path = self.path_of(key);
        let entry = fs::read_to_string(&path).ok()?;
        let (digest, contents) = entry.split_once('\n')?;
        let (text, warnings) = contents.split_once('\0')?;
        // So that `trim` keeps what is in use. A read-only cache is never trimmed.
        let _ = File::open(&path).and_then(|file| file.set_modified(SystemTime::now()));
        let is_whole = Key::of([contents.as_bytes()]).0 == digest;
        is_whole.then(|| Ptx { text: text.into(), warnings: warnings.into(), was_cached: true })
    }

    pub(super) fn put(&self, key: &Key, ptx: &Ptx) -> io::Result<()> {
        fs::create_dir_all(self.folder)?;
        let contents = format!("{}\0{}", ptx.text, ptx.warnings);
        // The entry gets its name only when complete.
        let mut file = tempfile::NamedTempFile::new_in(self.folder)?;
        file.write_all(format!("{}\n{contents}", Key::of([contents.as_bytes()]).0).as_bytes())?;
        file.persist(self.path_of(key))?;
        self.trim()
    }

    /// Removes the entries that were used longest ago, until the rest fit.
    fn trim(&self) -> io::Result<()> {
        let describe = |file: io::Result<fs::DirEntry>| {
            let path = file.ok()?.path();
            let found =
                path.metadata().ok().filter(|_| path.extension() == Some(EXTENSION.as_ref()))?;
            Some((Reverse(found.modified().ok()?), found.len(), path))
        };
        let mut entries = Vec::from_iter(fs::read_dir(self.folder)?.filter_map(describe));
        entries.sort();
        let mut total = 0;
        for (_, bytes, path) in entries {
            total += bytes;
            if total > self.most_bytes {
                // Another process may have removed it.
                let _ = fs::remove_file(path);
            }
        }
        Ok(())
    }

    fn path_of(&self, key: &Key) -> PathBuf {
        self.folder.join(&key.0).with_extension(EXTENSION)
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    fn ptx() -> Ptx {
        Ptx { text: "x".repeat(100), warnings: "unused".into(), was_cached: true }
    }

    #[test]
    fn a_damaged_entry_is_a_miss() -> io::Result<()> {
        let folder = tempfile::tempdir()?;
        let cache = Cache::new(folder.path());
        let key = Key::of([&b"a"[..]]);
        cache.put(&key, &ptx())?;
        assert_eq!(cache.get(&key), Some(ptx()));
        let entry = fs::read_to_string(cache.path_of(&key))?;
        fs::write(cache.path_of(&key), entry.replacen("xx", "xy", 1))?;
        assert_eq!(cache.get(&key), None);
        Ok(())
    }

    #[test]
    fn the_entry_used_longest_ago_goes_first_and_other_files_stay() -> io::Result<()> {
        let folder = tempfile::tempdir()?;
        let notes = folder.path().join("notes.txt");
        fs::write(&notes, [0; 1000])?;
        let cache = Cache { folder: folder.path(), most_bytes: 400 };
        let keys = [b"a", b"b", b"c"].map(|name| Key::of([&name[..]]));
        for (key, age) in keys.iter().zip([20, 10]) {
            cache.put(key, &ptx())?;
            let then = SystemTime::now() - Duration::from_secs(age);
            File::options().write(true).open(cache.path_of(key))?.set_modified(then)?;
        }
        assert!(cache.get(&keys[0]).is_some());
        cache.put(&keys[2], &ptx())?;
        assert_eq!(keys.map(|key| cache.get(&key).is_some()), [true, false, true]);
        assert!(notes.exists());
        Ok(())
    }

    #[test]
    fn moving_a_byte_between_parts_changes_the_key() {
        assert_ne!(Key::of([&b"ab"[..], b"c"]), Key::of([&b"a"[..], b"bc"]));
    }
}

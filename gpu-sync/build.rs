//! Tells dependants' build scripts where the device headers are, so that the two halves of the
//! library always come from the same version, and whether the simulator is in the build.

use std::path::{Path, PathBuf};
use std::{env, fs, io};

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=build.rs");
    let root = env::var("CARGO_MANIFEST_DIR").expect("Cargo sets CARGO_MANIFEST_DIR");
    println!("cargo::metadata=include={root}/include");
    if env::var_os("CARGO_FEATURE_SIMULATOR").is_some() {
        println!("cargo::metadata=simulator=1");
    }
    if env::var_os("CARGO_FEATURE_NVRTC").is_some() {
        list_headers(Path::new(&root))?;
    }
    Ok(())
}

/// Writes an array with the name and the text of each header that NVRTC is given.
fn list_headers(root: &Path) -> io::Result<()> {
    let mut list = String::new();
    for folder in ["include", "nvrtc_include"].map(|folder| root.join(folder)) {
        println!("cargo::rerun-if-changed={}", folder.display());
        for file in files_under(&folder)? {
            let name = file.strip_prefix(&folder).map_err(io::Error::other)?;
            list += &format!("({name:?}, include_str!({file:?})),");
        }
    }
    let output = PathBuf::from(env::var_os("OUT_DIR").expect("Cargo sets OUT_DIR"));
    fs::write(output.join("headers.rs"), format!("[{list}]"))
}

/// In order of their names, so that the build is reproducible.
fn files_under(path: &Path) -> io::Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(vec![path.into()]);
    }
    let within = fs::read_dir(path)?.map(|entry| files_under(&entry?.path()));
    let mut files = within.collect::<io::Result<Vec<_>>>()?.concat();
    files.sort();
    Ok(files)
}

//! Putting an image into the Rust binary.
//!
//! `gpu_sync::kernels!` includes `$OUT_DIR/gpu_sync/NAME.rs`, which holds one expression of type
//! `(Option<&'static [u8]>, Option<&'static [u8]>)`: the fatbin, and the archive for the simulator.
//!
//! The fatbin goes through the C compiler rather than `include_bytes!`, into the section where
//! nvcc would put it, so that `cuobjdump` finds the kernels in the finished program.

use std::fs;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};
use std::path::Path;
use std::sync::Once;

use crate::Error;
use crate::archive::Parts;
use crate::cargo::{self, Package};

/// The Rust expression for a part that the image lacks.
const ABSENT: &str = "::core::option::Option::<&'static [u8]>::None";

/// Removes the files of an earlier run, once. An image that the script no longer builds would
/// otherwise still be declared, and fail only in the linker.
pub(crate) fn forget_earlier_runs(package: &Package) {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| {
        let paths =
            fs::read_dir(&package.output).into_iter().flatten().flatten().map(|entry| entry.path());
        // A failed removal is ignored: at worst it leads to that linker error.
        paths
            .filter(|path| path.extension() == Some("rs".as_ref()))
            .for_each(|path| _ = fs::remove_file(path));
    });
}

/// Writes the file that `gpu_sync::kernels!` includes.
pub(crate) fn write_image(package: &Package, image: &str, parts: &Parts) -> Result<(), Error> {
    let fatbin = parts.fatbin.as_ref().map(|path| link_fatbin(package, image, path)).transpose()?;
    let include_archive = || {
        let path = package.output.join(image).join("simulated.bin");
        fs::write(&path, parts.archive()?).map_err(Error::io("write", &path))?;
        Ok(format!(
            "::core::option::Option::<&'static [u8]>::Some(::core::include_bytes!({path:?}))"
        ))
    };
    let archive = (!parts.simulated.is_empty()).then(include_archive).transpose()?;
    let [fatbin, archive] = [&fatbin, &archive].map(|part| part.as_deref().unwrap_or(ABSENT));
    let path = package.output.join(format!("{image}.rs"));
    fs::write(&path, format!("({fatbin}, {archive})\n")).map_err(Error::io("write", &path))
}

/// Wraps the fatbin at `path` in a static library, and returns the Rust expression for its bytes.
fn link_fatbin(package: &Package, image: &str, path: &Path) -> Result<String, Error> {
    let folder = &package.output.join(image);
    let bytes = fs::read(path).map_err(Error::io("read", path))?;
    let library = library_name(package, image);
    // With the contents in the symbol, the stub changes whenever the fatbin does. A compiler
    // cache, which may not look behind `.incbin`, then cannot serve a stale object.
    let symbol = format!("{library}_{:016x}", hash(&bytes));

    let (stub, text) = if cargo::target_is_elf() {
        (folder.join("fatbin.s"), assembly_stub(&symbol, path))
    } else {
        (folder.join("fatbin.c"), c_stub(&symbol, &bytes))
    };
    fs::write(&stub, text).map_err(Error::io("write", &stub))?;
    // Cargo would link the library only into the package's library target. The expression's
    // `#[link]` brings it to whichever target declares the kernels.
    cc::Build::new()
        .file(&stub)
        .out_dir(folder)
        .debug(false)
        .cargo_metadata(false)
        .try_compile(&library)
        .map_err(|error| Error::Embed { message: error.to_string() })?;
    cargo::link_search(folder);
    Ok(expression(&library, &symbol, bytes.len()))
}

/// A name that differs for every image of every package version in a program.
fn library_name(package: &Package, image: &str) -> String {
    format!("gpu_sync_{image}_{:016x}", hash((&package.name, &package.version)))
}

pub(crate) fn hash(value: impl Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::new().hash_one(value)
}

fn assembly_stub(symbol: &str, fatbin: &Path) -> String {
    let escape = |&byte: &u8| match byte {
        b' '..=b'~' if byte != b'"' && byte != b'\\' => char::from(byte).to_string(),
        _ => format!("\\{byte:03o}"),
    };
    let fatbin: String = fatbin.as_os_str().as_encoded_bytes().iter().map(escape).collect();
    // Without the last section, linkers make the program's stack executable.
    format!(
        r#".section .nv_fatbin, "a"
.balign 8
.globl {symbol}
.type {symbol}, %object
{symbol}:
.incbin "{fatbin}"
.size {symbol}, . - {symbol}
.section .note.GNU-stack, "", %progbits
"#
    )
}

/// Spells the bytes out, since MSVC has no `.incbin`. Section names on Windows end at 8 bytes.
fn c_stub(symbol: &str, bytes: &[u8]) -> String {
    let row = |row: &[u8]| row.iter().map(|byte| format!("{byte},")).collect::<String>() + "\n";
    let rows: String = bytes.chunks(32).map(row).collect();
    format!(
        r#"#if defined(_MSC_VER)
#pragma section(".nv_fatb", read)
__declspec(allocate(".nv_fatb")) __declspec(align(8))
#elif defined(_WIN32)
__attribute__((section(".nv_fatb"), aligned(8)))
#else
__attribute__((aligned(8)))
#endif
const unsigned char {symbol}[] = {{
{rows}}};
"#
    )
}

fn expression(library: &str, symbol: &str, length: usize) -> String {
    format!(
        r#"{{
    #[allow(unsafe_code)]
    let fatbin: &'static [u8] = {{
        #[link(name = "{library}", kind = "static")]
        unsafe extern "C" {{
            #[link_name = "{symbol}"]
            static FATBIN: [u8; {length}];
        }}
        // SAFETY: the library defines the symbol as exactly that many read-only bytes.
        unsafe {{ &FATBIN }}
    }};
    ::core::option::Option::Some(fatbin)
}}"#
    )
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn library_names_differ_by_package_version_and_image() {
        let identities = [
            ("a-b", "1.0.0", "x"),
            ("a_b", "1.0.0", "x"),
            ("a-b", "2.0.0", "x"),
            ("a-b", "1.0.0", "y"),
        ];
        let names = identities.map(|(name, version, image)| {
            let name = name.into();
            let version = version.into();
            library_name(&Package { name, version, root: "".into(), output: "".into() }, image)
        });
        assert_eq!(HashSet::from(names).len(), identities.len());
    }

    #[test]
    fn the_assembler_gets_an_escaped_path() {
        let stub = assembly_stub("image", Path::new(r#"a "b"\é"#));
        assert!(stub.contains(r#".incbin "a \042b\042\134\303\251""#), "{stub}");
    }

    #[test]
    fn the_array_holds_every_byte() {
        let stub = c_stub("image", &[0, 80, 255]);
        assert!(stub.ends_with("const unsigned char image[] = {\n0,80,255,\n};\n"), "{stub}");
    }
}

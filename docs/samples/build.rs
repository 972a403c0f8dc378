//! Takes each Rust and C++ sample out of the manual, into a file named after its page and section,
//! as `graphs/conditionals.rs`. A section's later ones are `-2`, `-3` and so on. It does the same
//! for the API reference's `ignore` blocks, and for its C++ unless that quotes `docs/fixtures`.

#[path = "../../scripts/toolkit.rs"]
mod toolkit;

use std::error::Error;
use std::path::{Path, PathBuf};
use std::{env, fs, io};

use gpu_sync_build::Kernels;
use pulldown_cmark::{CodeBlockKind, Event, Parser, Tag, TagEnd};

const PUBLISHED: [&str; 5] =
    ["cuda-sys", "gpu-sync", "gpu-sync-build", "gpu-sync-ptx", "gpu-sync-sim"];

struct Sample {
    name: String,
    code: String,
}

fn main() -> Result<(), Box<dyn Error>> {
    toolkit::provide();
    let root = Path::new("../..");
    let output = PathBuf::from(env::var("OUT_DIR")?).join("samples");
    let mut samples = Vec::new();
    for page in
        watch(&root.join("docs"), "md")?.into_iter().chain(watch(&root.join("README.md"), "md")?)
    {
        // Its samples are whole programs, which bindings/c/tests builds.
        if page.ends_with("cpp.md") {
            continue;
        }
        samples.extend(samples_in(&page, &fs::read_to_string(&page)?, "rust"));
    }
    let fixtures = bare_code(&read_all(&root.join("docs/fixtures/kernels"), "cu")?);
    for name in PUBLISHED {
        for source in watch(&root.join(name).join("src"), "rs")? {
            let mut found =
                samples_in(&source, &doc_comments(&fs::read_to_string(&source)?), "ignore");
            found.retain(|sample| !fixtures.contains(&bare_code(&sample.code)));
            samples.extend(found);
        }
    }

    let contexts = read_all(Path::new("tests"), "rs")? + &read_all(Path::new("kernels"), "cu")?;
    for Sample { name, code } in samples {
        if !contexts.contains(&format!("\"{name}\"")) {
            return Err(format!("nothing in docs/samples includes the sample `{name}`").into());
        }
        write_if_changed(&output.join(name), &code)?;
    }

    for name in ["vectors", "network", "manual", "nesting", "ring"] {
        let mut kernels = Kernels::new(name);
        kernels.file(format!("kernels/{name}.cu")).include(&output);
        kernels.device_link(name == "nesting").compile();
    }
    for (name, kernel) in [("legacy", "ops::scale<float, 4>"), ("rotate", "rotate")] {
        let mut kernels = Kernels::new(name);
        kernels.foreign_file(format!("kernels/{name}.cu"), [kernel]).include(&output).compile();
    }
    Ok(())
}

/// The files of one kind at or under `path`.
fn watch(path: &Path, extension: &str) -> io::Result<Vec<PathBuf>> {
    println!("cargo::rerun-if-changed={}", path.display());
    if !path.is_dir() {
        let is_wanted = path.extension().is_some_and(|found| found == extension);
        return Ok(Vec::from_iter(is_wanted.then(|| path.into())));
    }
    let within = fs::read_dir(path)?.map(|entry| watch(&entry?.path(), extension));
    Ok(within.collect::<io::Result<Vec<_>>>()?.concat())
}

fn read_all(folder: &Path, extension: &str) -> io::Result<String> {
    watch(folder, extension)?.iter().map(fs::read_to_string).collect()
}

/// The code without its comments and spacing.
fn bare_code(code: &str) -> String {
    let lines = code.lines().map(|line| line.split_once("//").map_or(line, |(code, _)| code));
    lines.flat_map(str::split_whitespace).collect()
}

/// Each begins in a section named `top`.
fn doc_comments(source: &str) -> String {
    let text = |line: &str| {
        let comment = ["///", "//!"].iter().find_map(|mark| line.trim_start().strip_prefix(mark));
        format!("{}\n", comment.map_or("# top", |text| text.strip_prefix(' ').unwrap_or(text)))
    };
    source.lines().map(text).collect()
}

/// `rust` is what the fence of a Rust sample says.
fn samples_in(file: &Path, markdown: &str, rust: &str) -> Vec<Sample> {
    let module = file.parent().filter(|_| file.ends_with("mod.rs")).unwrap_or(file);
    let page = module.file_stem().unwrap_or_default().to_string_lossy();
    let mut samples = Vec::<Sample>::new();
    let mut section = "top".to_owned();
    let mut text = String::new();
    let mut extension = None;
    for event in Parser::new(markdown) {
        match event {
            Event::Start(Tag::Heading { .. }) => text.clear(),
            Event::Start(Tag::CodeBlock(CodeBlockKind::Fenced(language))) => {
                extension =
                    (*language == *rust).then_some("rs").or((&*language == "cpp").then_some("cuh"));
                text.clear();
            }
            Event::Text(part) | Event::Code(part) => text.push_str(&part),
            Event::End(TagEnd::Heading(_)) => {
                section = text.to_lowercase().replace(' ', "-").replace(['\'', ':', ','], "");
            }
            Event::End(TagEnd::CodeBlock) => {
                let Some(extension) = extension.take() else { continue };
                let is_twin = |other: &&Sample| {
                    other.name.starts_with(&format!("{page}/{section}"))
                        && other.name.ends_with(extension)
                };
                let name = match samples.iter().filter(is_twin).count() {
                    0 => format!("{page}/{section}.{extension}"),
                    earlier => format!("{page}/{section}-{}.{extension}", earlier + 1),
                };
                // `include!` takes items, or one expression.
                let is_items = text.contains("fn main(") || text.contains("#[test]");
                let is_bare = extension == "cuh" || is_items;
                let code = if is_bare { text.clone() } else { format!("{{\n{text}}}\n") };
                samples.push(Sample { name, code });
            }
            _ => {}
        }
    }
    samples
}

/// So that an edit to the prose compiles no kernel again.
fn write_if_changed(path: &Path, code: &str) -> io::Result<()> {
    if fs::read_to_string(path).is_ok_and(|old| old == code) {
        return Ok(());
    }
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    fs::write(path, code)
}

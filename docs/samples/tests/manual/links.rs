//! Links between pages, and from them into the source.

use std::fs;
use std::path::{Path, PathBuf};

use pulldown_cmark::{Event, Options, Parser, Tag, TagEnd};

use crate::Test;

fn root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

fn pages() -> Vec<PathBuf> {
    let files = fs::read_dir(root().join("docs")).unwrap().map(|entry| entry.unwrap().path());
    files.filter(|path| path.extension().is_some_and(|extension| extension == "md")).collect()
}

fn links_of(page: &Path) -> Vec<String> {
    let target = |event| match event {
        Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) => {
            Some(dest_url.to_string())
        }
        _ => None,
    };
    let text = fs::read_to_string(page).unwrap();
    Parser::new_ext(&text, Options::ENABLE_TABLES)
        .filter_map(target)
        .filter(|link| !link.contains("://"))
        .collect()
}

fn anchors_of(page: &Path) -> Vec<String> {
    let mut anchors = Vec::new();
    let mut heading = String::new();
    for event in Parser::new(&fs::read_to_string(page).unwrap()) {
        match event {
            Event::Start(Tag::Heading { .. }) => heading.clear(),
            Event::Text(part) | Event::Code(part) => heading.push_str(&part),
            Event::End(TagEnd::Heading(_)) => {
                heading.retain(|letter| letter.is_alphanumeric() || " -_".contains(letter));
                anchors.push(heading.to_lowercase().replace(' ', "-"));
            }
            _ => {}
        }
    }
    anchors
}

#[test]
fn each_link_leads_to_a_file_and_a_heading() -> Test {
    for page in
        pages().into_iter().chain(["README.md", "CHANGELOG.md"].map(|name| root().join(name)))
    {
        for link in links_of(&page) {
            let (file, anchor) = link.split_once('#').unwrap_or((&link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let is_there = target.try_exists()?
                && (anchor.is_empty() || anchors_of(&target).iter().any(|found| found == anchor));
            assert!(is_there, "{link} in {}", page.display());
        }
    }
    Ok(())
}

#[test]
fn the_readme_lists_every_page() {
    let listed: Vec<_> =
        links_of(&root().join("README.md")).iter().map(|link| root().join(link)).collect();
    let missing: Vec<_> = pages().into_iter().filter(|page| !listed.contains(page)).collect();
    assert!(missing.is_empty() && !listed.is_empty(), "{missing:?}");
}

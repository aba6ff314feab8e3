//! The manual holds together: its links lead somewhere, and nothing is left out of its lists.

use std::{fs, path::Path};

use crate::file;

/// The Markdown files in these folders, by their paths in the repository.
fn pages(folders: &[&str]) -> Vec<String> {
    let mut pages = Vec::new();
    for folder in folders {
        for entry in fs::read_dir(lab::repository().join(folder)).unwrap() {
            let name = entry.unwrap().file_name().into_string().unwrap();
            pages.extend(name.ends_with(".md").then(|| format!("{folder}/{name}")));
        }
    }
    pages
}

fn prose(page: &str) -> String {
    file(page).split("```").step_by(2).collect()
}

/// As GitHub makes them from the headings.
fn anchors(page: &str) -> Vec<String> {
    let anchor = |heading: &str| {
        let words = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
        words.chars().filter(|c| c.is_alphanumeric() || "-_".contains(*c)).collect()
    };
    prose(page).lines().filter(|line| line.starts_with('#')).map(anchor).collect()
}

#[test]
fn every_link_leads_somewhere() {
    let mut broken = Vec::new();
    for page in pages(&[".", "certs", "docs", "docs/walkthroughs", "fuzz"]) {
        let text = prose(&page);
        let links = text.split("](").skip(1).filter_map(|rest| Some(rest.split_once(')')?.0));
        for link in links.filter(|link| !link.contains("://")) {
            let (path, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if path.is_empty() {
                page.clone()
            } else {
                Path::new(&page).with_file_name(path).display().to_string()
            };
            let exists = lab::repository().join(&target).exists();
            if !exists || !(anchor.is_empty() || anchors(&target).iter().any(|it| it == anchor)) {
                broken.push(format!("{page}: {link}"));
            }
        }
    }
    assert!(broken.is_empty(), "{broken:#?}");
}

#[test]
fn the_index_has_every_page() {
    let index = file("docs/README.md");
    for page in pages(&["docs", "docs/walkthroughs"]).iter().filter(|page| *page != "docs/README.md") {
        assert!(index.contains(&format!("]({})", &page["docs/".len()..])), "docs/README.md does not link to {page}");
    }
}

#[test]
fn every_reason_for_waiting_is_explained() {
    let source = file("src/scheduler/reasons/wait.rs") + &file("src/index/lineage.rs");
    let page = file("docs/troubleshooting.md");
    let is_one_name = |text: &&str| text.starts_with(char::is_uppercase) && text.chars().all(char::is_alphabetic);
    let reasons: Vec<_> = source.split('"').filter(is_one_name).collect();
    assert!(reasons.contains(&"Quota"), "the reasons are no longer found in these files: {reasons:?}");
    for reason in reasons {
        assert!(page.contains(&format!("`{reason}`")), "docs/troubleshooting.md does not explain {reason}");
    }
}

//! The manual's links lead somewhere, and its manifests apply.

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use nodekeep_testkit::{ControlPlane, Options, isolated, root};
use pulldown_cmark::{CodeBlockKind, Event, Parser, Tag, TagEnd};

use crate::examples::files_under;

fn pages() -> Result<Vec<PathBuf>> {
    let mut pages = files_under(root().join("docs"))?;
    pages.retain(|path| path.extension().is_some_and(|extension| extension == "md"));
    Ok([pages, vec![root().join("README.md")]].concat())
}

fn parse(text: &str) -> Parser<'_> {
    Parser::new_ext(text, pulldown_cmark::Options::ENABLE_TABLES)
}

/// The text inside each element that `opens` selects.
fn texts(page: &Path, opens: impl Fn(&Tag<'_>) -> bool) -> Result<Vec<String>> {
    let (mut texts, mut open) = (Vec::new(), None::<(TagEnd, String)>);
    for event in parse(&fs::read_to_string(page)?) {
        match (event, &mut open) {
            (Event::Start(tag), None) if opens(&tag) => open = Some((tag.to_end(), String::new())),
            (Event::Text(text) | Event::Code(text), Some((_, all))) => all.push_str(&text),
            (Event::End(end), Some((awaited, _))) if end == *awaited => texts.extend(open.take().map(|(_, all)| all)),
            _ => {}
        }
    }
    Ok(texts)
}

/// The anchor that GitHub gives a heading.
fn anchor(heading: &str) -> String {
    heading.to_lowercase().replace(' ', "-").chars().filter(|it| it.is_alphanumeric() || "-_".contains(*it)).collect()
}

fn leads_somewhere(page: &Path, link: &str) -> Result<bool> {
    let (path, fragment) = link.split_once('#').unwrap_or((link, ""));
    let target = if path.is_empty() { page.into() } else { page.with_file_name(path) };
    if !target.exists() || fragment.is_empty() {
        return Ok(target.exists());
    }
    Ok(texts(&target, |tag| matches!(tag, Tag::Heading { .. }))?.iter().any(|heading| anchor(heading) == fragment))
}

#[test]
fn each_link_leads_to_a_file_and_a_heading() -> Result<()> {
    let (mut links, mut broken) = (0, Vec::new());
    for page in pages()? {
        for event in parse(&fs::read_to_string(&page)?) {
            let Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) = event else { continue };
            links += 1;
            if !dest_url.contains("://") && !leads_somewhere(&page, &dest_url)? {
                broken.push(format!("{}: {dest_url}", page.display()));
            }
        }
    }
    ensure!(links > 0 && broken.is_empty(), "of {links} links, these are broken: {broken:#?}");
    Ok(())
}

#[test]
fn each_whole_manifest_applies() -> Result<()> {
    isolated(async {
        let plane = ControlPlane::start(Options::default()).await?;
        plane.install_crds().await?;
        let is_yaml =
            |tag: &Tag<'_>| matches!(tag, Tag::CodeBlock(CodeBlockKind::Fenced(language)) if **language == *"yaml");
        let apply = ["apply", "--dry-run=server", "--validate=strict", "--warnings-as-errors", "--filename=-"];
        let mut manifests = 0;
        for page in pages()? {
            for manifest in texts(&page, is_yaml)?.iter().filter(|block| block.starts_with("apiVersion:")) {
                manifests += 1;
                plane
                    .run(nodekeep_testkit::Tool::Kubectl, &apply, manifest)
                    .await
                    .with_context(|| page.display().to_string())?;
            }
        }
        ensure!(manifests > 0, "the manual has no manifest");
        Ok(())
    })
}

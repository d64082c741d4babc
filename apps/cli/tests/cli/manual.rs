//! The manual's pieces of job files. The engine's own tests run the whole ones, and compare their results.

use std::path::Path;

use crate::program::Folder;

#[test]
fn every_piece_of_a_job_file_is_taken() {
    let mut checked = 0;
    for page in std::fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("../../docs")).unwrap() {
        let page = String::from_utf8_lossy(&std::fs::read(page.unwrap().path()).unwrap()).into_owned();
        for piece in page.split("```toml\n").skip(1).filter_map(|rest| rest.split("```").next()) {
            let unless = |word: &str, text: &'static str| if piece.contains(word) { "" } else { text };
            let name = if piece.starts_with("name = ") { "" } else { "name = 'piece'\n" };
            let (source, sink) = (
                unless("[[source]]", "[[source]]\ntype = 'http'\n"),
                unless("[[sink]]", "[[sink]]\ntype = 'stdout'\n"),
            );
            let folder = Folder::with("job.toml", format!("{name}{piece}{source}{sink}"));
            let secrets = piece.split("${").skip(1).filter_map(|rest| Some((rest.split_once('}')?.0, "secret")));
            let ran = folder.command("check job.toml").envs(secrets).output().unwrap();
            assert!(ran.status.success(), "{piece}{}", String::from_utf8_lossy(&ran.stderr));
            checked += 1;
        }
    }
    assert!(checked >= 14);
}

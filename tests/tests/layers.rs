//! In every crate, the top-level modules form layers: none uses one that uses it, however far round.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use syn::visit::{self, Visit};
use syn::{Attribute, Item, UseTree};

/// For each top-level module, the others that it uses.
type Uses = BTreeMap<String, BTreeSet<String>>;

fn is_for_tests(attributes: &[Attribute]) -> bool {
    attributes.iter().any(|it| it.path().is_ident("cfg") && it.parse_args::<syn::Ident>().is_ok_and(|it| it == "test"))
}

/// Each path that `tree` names, with the name that it gets.
fn flatten(tree: &UseTree, before: &[String]) -> Vec<(Vec<String>, String)> {
    let with = |name: &syn::Ident| [before, &[name.to_string()]].concat();
    match tree {
        UseTree::Path(path) => flatten(&path.tree, &with(&path.ident)),
        UseTree::Name(name) => vec![(with(&name.ident), name.ident.to_string())],
        UseTree::Rename(rename) => vec![(with(&rename.ident), rename.rename.to_string())],
        UseTree::Glob(_) => vec![(before.to_vec(), "*".to_owned())],
        UseTree::Group(group) => group.items.iter().flat_map(|tree| flatten(tree, before)).collect(),
    }
}

fn parse(file: &Path) -> syn::File {
    syn::parse_file(&fs::read_to_string(file).unwrap()).unwrap_or_else(|error| panic!("{}: {error}", file.display()))
}

/// Goes through one top-level module and all that lie in it, and gathers the names that they use of the crate's root.
struct Walker {
    source: PathBuf,
    module: Vec<String>,
    names: BTreeSet<String>,
}

impl Walker {
    fn note(&mut self, path: &[String]) {
        let ups = path.iter().take_while(|name| *name == "super").count();
        if path[0] == "crate" || ups == self.module.len() {
            self.names.extend(path.get(ups.max(1)).cloned());
        }
    }
}

impl Visit<'_> for Walker {
    fn visit_item_mod(&mut self, module: &syn::ItemMod) {
        if is_for_tests(&module.attrs) {
            return;
        }
        self.module.push(module.ident.to_string());
        let folder = self.source.join(self.module.join("/"));
        match [folder.with_extension("rs"), folder.join("mod.rs")].iter().find(|file| file.exists()) {
            Some(file) if module.content.is_none() => self.visit_file(&parse(file)),
            _ => visit::visit_item_mod(self, module),
        }
        self.module.pop();
    }

    fn visit_item_use(&mut self, item: &syn::ItemUse) {
        flatten(&item.tree, &[]).iter().for_each(|(path, _)| self.note(path));
    }

    fn visit_path(&mut self, path: &syn::Path) {
        self.note(&path.segments.iter().map(|segment| segment.ident.to_string()).collect::<Vec<_>>());
        visit::visit_path(self, path);
    }
}

fn uses(root: &Path) -> Uses {
    let (mut names, mut homes) = (Uses::new(), BTreeMap::new());
    for item in parse(root).items {
        match item {
            Item::Mod(module) => {
                let source = root.parent().unwrap().to_owned();
                let mut walker = Walker { source, module: Vec::new(), names: BTreeSet::new() };
                walker.visit_item_mod(&module);
                names.insert(module.ident.to_string(), walker.names);
            }
            Item::Use(item) => homes.extend(flatten(&item.tree, &[]).into_iter().filter_map(|(path, name)| {
                Some((name, path.into_iter().find(|step| step != "self" && step != "crate")?))
            })),
            _ => {}
        }
    }
    let home = |name: &String| if names.contains_key(name) { Some(name.clone()) } else { homes.get(name).cloned() };
    let others = |own: &String, used: &BTreeSet<String>| {
        used.iter().filter_map(home).filter(|home| home != own && names.contains_key(home)).collect()
    };
    names.iter().map(|(module, used)| (module.clone(), others(module, used))).collect()
}

/// What is left once the modules that use no others, or that no others use, have been taken away again and again.
fn circles(mut uses: Uses) -> Uses {
    let is_outside =
        |uses: &Uses, module: &String| uses[module].is_empty() || uses.values().all(|it| !it.contains(module));
    while let Some(module) = uses.keys().find(|module| is_outside(&uses, module)).cloned() {
        uses.remove(&module);
        uses.values_mut().for_each(|used| _ = used.remove(&module));
    }
    uses
}

#[test]
fn no_crate_has_a_circle_among_its_modules() {
    let workspace = Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap();
    let manifest = fs::read_to_string(workspace.join("Cargo.toml")).unwrap();
    let members = manifest.split_once("members = [").and_then(|(_, rest)| rest.split_once(']')).unwrap().0;
    let roots = members
        .split('"')
        .skip(1)
        .step_by(2)
        .flat_map(|member| ["lib.rs", "main.rs"].map(|root| workspace.join(member).join("src").join(root)));
    let found: BTreeMap<_, _> =
        roots.filter(|root| root.exists()).map(|root| (root.clone(), circles(uses(&root)))).collect();
    assert!(found.len() > 10 && found.values().all(Uses::is_empty), "{found:#?}");
}

#[test]
fn a_circle_is_found_through_re_exports_and_inner_modules_but_not_through_tests() {
    let folder = tempfile::tempdir().unwrap();
    let write = |name: &str, text: &str| fs::write(folder.path().join(name), text).unwrap();
    write("lib.rs", "mod a; mod b; mod c; mod top; pub use c::C;");
    write("top.rs", "use crate::a;");
    write("a.rs", "use super::{b::B};");
    write("b.rs", "mod inner { fn f(_: super::super::C) {} }");
    for (c, expected) in
        [("fn f() { crate::a::g() }", &["a", "b", "c"][..]), ("#[cfg(test)] mod t { use crate::a; }", &[])]
    {
        write("c.rs", c);
        assert_eq!(Vec::from_iter(circles(uses(&folder.path().join("lib.rs"))).into_keys()), expected);
    }
}

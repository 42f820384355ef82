//! Reads a crate's source, and finds the file in which each name that it uses is defined.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use syn::visit::{self, Visit};
use syn::{ItemImpl, ItemMod, ItemUse, Type, UseTree, Visibility};

/// A path such as `super::Table`, or a module's place below the crate's root.
type Names = Vec<String>;

/// One file, without its unit tests.
#[derive(Default)]
struct Module {
    file: PathBuf,
    children: Vec<String>,
    /// What each `use` calls the item that it brings in.
    aliases: BTreeMap<String, Names>,
    /// Every path in the code. A re-export is no use of an item, so it is left out.
    used: BTreeSet<Names>,
    /// The types that get methods here. A trait's methods do not count.
    extended: Vec<Names>,
}

/// The modules of one crate.
pub struct Source(BTreeMap<Names, Module>);

impl Source {
    /// Reads the crate whose root is the file `root`.
    pub fn read(root: &Path) -> Self {
        let mut source = Self(BTreeMap::new());
        source.add(Vec::new(), root.to_owned(), root.parent().unwrap());
        source
    }

    /// Each file, paired with each other file that defines something which it uses.
    pub fn imports(&self) -> BTreeSet<(&Path, &Path)> {
        let mut imports = BTreeSet::new();
        for (place, module) in &self.0 {
            let origins = module.used.iter().filter_map(|path| self.origin(place, path));
            imports.extend(origins.map(|origin| (module.file.as_path(), origin)));
        }
        imports.retain(|(user, origin)| user != origin);
        imports
    }

    /// Each `impl` block's type, the file that has the block, and the file that defines the type.
    pub fn impl_blocks(&self) -> Vec<(String, &Path, &Path)> {
        let mut blocks = Vec::new();
        for (place, module) in &self.0 {
            for path in &module.extended {
                let origin = self.origin(place, path).unwrap_or(&module.file);
                blocks.push((path.join("::"), module.file.as_path(), origin));
            }
        }
        blocks
    }

    fn add(&mut self, place: Names, file: PathBuf, folder: &Path) {
        let text = std::fs::read_to_string(&file).unwrap();
        let mut module = Module { file, ..Module::default() };
        module.visit_file(&syn::parse_file(&text).unwrap());
        for child in &module.children {
            let below = folder.join(child);
            let files = [below.with_extension("rs"), below.join("mod.rs")];
            let file = files.into_iter().find(|file| file.exists()).unwrap();
            self.add([&place[..], std::slice::from_ref(child)].concat(), file, &below);
        }
        self.0.insert(place, module);
    }

    /// The file that defines what `path` names in the module at `place`, through any re-exports.
    /// A name of another crate has none.
    fn origin(&self, place: &[String], path: &[String]) -> Option<&Path> {
        let module = &self.0[place];
        let (first, rest) = path.split_first()?;
        let next = match first.as_str() {
            "crate" => Vec::new(),
            "self" => place.to_vec(),
            "super" => place.split_last()?.1.to_vec(),
            _ if module.children.contains(first) => [place, &path[..1]].concat(),
            _ => match module.aliases.get(first) {
                Some(full) if full[0] == *first => return None,
                Some(full) => return self.origin(place, &[full, rest].concat()),
                None => return (path.len() == 1).then_some(&module.file),
            },
        };
        let target = &self.0[&next];
        let leads_on = |name: &String| {
            name == "super" || target.children.contains(name) || target.aliases.contains_key(name)
        };
        if leads_on(rest.first()?) { self.origin(&next, rest) } else { Some(&target.file) }
    }
}

impl Module {
    fn add_use(&mut self, mut path: Names, tree: &UseTree, is_private: bool) {
        let (name, alias) = match tree {
            UseTree::Path(step) => {
                path.push(step.ident.to_string());
                return self.add_use(path, &step.tree, is_private);
            }
            UseTree::Group(group) => {
                return group
                    .items
                    .iter()
                    .for_each(|it| self.add_use(path.clone(), it, is_private));
            }
            UseTree::Glob(_) => ("*".to_owned(), None),
            UseTree::Name(leaf) => (leaf.ident.to_string(), None),
            UseTree::Rename(leaf) => (leaf.ident.to_string(), Some(leaf.rename.to_string())),
        };
        if name != "self" {
            path.push(name);
        }
        if is_private {
            self.used.insert(path.clone());
        }
        self.aliases.insert(alias.unwrap_or_else(|| path[path.len() - 1].clone()), path);
    }
}

impl Visit<'_> for Module {
    fn visit_item_mod(&mut self, item: &ItemMod) {
        if item.ident == "tests" {
            return;
        }
        assert!(item.content.is_none(), "{:?}: give `{}` its own file", self.file, item.ident);
        self.children.push(item.ident.to_string());
    }

    fn visit_item_use(&mut self, item: &ItemUse) {
        self.add_use(Vec::new(), &item.tree, matches!(item.vis, Visibility::Inherited));
    }

    fn visit_item_impl(&mut self, item: &ItemImpl) {
        if let (None, Type::Path(extended)) = (&item.trait_, &*item.self_ty) {
            self.extended.push(names(&extended.path));
        }
        visit::visit_item_impl(self, item);
    }

    fn visit_path(&mut self, path: &syn::Path) {
        self.used.insert(names(path));
        visit::visit_path(self, path);
    }
}

fn names(path: &syn::Path) -> Names {
    path.segments.iter().map(|segment| segment.ident.to_string()).collect()
}

//! Finds what the users of a crate can name. Re-exports are followed, so it does not matter in which
//! private module an item is defined.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use syn::{Item, ItemImpl, Type, UseTree};

use super::signatures::{declaration, implementation, is_hidden, is_public};

/// A path such as `super::Table`, or a module's place below the crate's root.
type Names = Vec<String>;

/// What a name stands for in the end.
#[derive(Clone, PartialEq)]
enum Target {
    Module(Names),
    /// The item of this name in the module at this place.
    Item(Names, String),
    /// An item of another crate.
    Foreign,
}

/// A name that a module defines or imports. A glob import has the name `*`.
struct Binding {
    name: String,
    is_public: bool,
    meaning: Meaning,
}

enum Meaning {
    Defined(Target),
    Imported(Names),
}

#[derive(Default)]
struct Module {
    bindings: Vec<Binding>,
    /// The lines of each public item, by its name.
    declarations: BTreeMap<String, Vec<String>>,
    impl_blocks: Vec<ItemImpl>,
}

/// The modules of one crate, by their places.
pub struct Crate(BTreeMap<Names, Module>);

impl Crate {
    /// Reads the crate whose `lib.rs` is in `folder`.
    pub fn read(folder: &Path) -> Self {
        let mut source = Self(BTreeMap::new());
        source.add(Vec::new(), parse(&folder.join("lib.rs")), folder);
        source
    }

    /// An `export` line for each public path, and the lines of each item that such a path leads to.
    pub fn describe(&self) -> BTreeSet<String> {
        let mut members = Vec::new();
        for (place, module) in &self.0 {
            for block in &module.impl_blocks {
                let Type::Path(extended) = &*block.self_ty else { continue };
                let path =
                    Vec::from_iter(extended.path.segments.iter().map(|it| it.ident.to_string()));
                members.push((self.resolve(place, &path, &[]), implementation(block)));
            }
        }
        let mut lines = BTreeSet::new();
        let mut pending = vec![(Names::new(), String::new())];
        while let Some((place, prefix)) = pending.pop() {
            for (name, target) in self.exports(&place) {
                if let Target::Module(inner) = target {
                    pending.push((inner, format!("{prefix}{name}::")));
                    continue;
                }
                lines.insert(format!("export {prefix}{name}"));
                let Target::Item(home, own_name) = &target else { continue };
                let blocks = members.iter().filter(|(extended, _)| extended.contains(&target));
                let parts = blocks.flat_map(|(_, parts)| parts);
                let parts = parts.chain(&self.0[home].declarations[own_name]);
                lines.extend(parts.map(|part| format!("{name}: {part}")));
            }
        }
        lines
    }

    fn add(&mut self, place: Names, items: Vec<Item>, folder: &Path) {
        let mut module = Module::default();
        for item in items {
            if let Some((name, lines)) = declaration(&item) {
                module.declarations.insert(name.clone(), lines);
                let meaning = Meaning::Defined(Target::Item(place.clone(), name.clone()));
                module.bindings.push(Binding { name, is_public: true, meaning });
            }
            match item {
                Item::Impl(block) => module.impl_blocks.push(block),
                Item::Use(import) => {
                    let is_public = is_public(&import.vis) && !is_hidden(&import.attrs);
                    module.add_use(Vec::new(), &import.tree, is_public);
                }
                Item::Mod(child) if !child.attrs.iter().any(|it| it.path().is_ident("cfg")) => {
                    let name = child.ident.to_string();
                    let below = folder.join(&name);
                    let files = [below.join("mod.rs"), below.with_extension("rs")];
                    let items = match child.content {
                        Some((_, items)) => items,
                        None => parse(files.iter().find(|file| file.exists()).unwrap()),
                    };
                    let inner = [&place[..], std::slice::from_ref(&name)].concat();
                    self.add(inner.clone(), items, &below);
                    let is_public = is_public(&child.vis) && !is_hidden(&child.attrs);
                    let meaning = Meaning::Defined(Target::Module(inner));
                    module.bindings.push(Binding { name, is_public, meaning });
                }
                _ => {}
            }
        }
        self.0.insert(place, module);
    }

    /// The public names of the module at `place`, and what each stands for.
    fn exports(&self, place: &[String]) -> Vec<(String, Target)> {
        let mut exports = Vec::new();
        for binding in self.0[place].bindings.iter().filter(|it| it.is_public) {
            for target in self.follow(place, binding, &[]) {
                match target {
                    Target::Module(inner) if binding.name == "*" => {
                        exports.extend(self.exports(&inner))
                    }
                    // A function may share its name with a private module, which stays private.
                    Target::Module(inner) if !self.is_public_module(&inner) => {}
                    target => exports.push((binding.name.clone(), target)),
                }
            }
        }
        exports
    }

    fn is_public_module(&self, place: &[String]) -> bool {
        let Some((_, parent)) = place.split_last() else { return false };
        self.0[parent].bindings.iter().any(|it| {
            it.is_public
                && matches!(&it.meaning, Meaning::Defined(Target::Module(own)) if own == place)
        })
    }

    /// What `path` stands for in the module at `place`. A name can be both a module and a function.
    fn resolve(&self, place: &[String], path: &[String], trail: &[&Binding]) -> Vec<Target> {
        let (first, rest) = path.split_first().unwrap();
        let found = match first.as_str() {
            "crate" => vec![Target::Module(Vec::new())],
            "self" => vec![Target::Module(place.to_vec())],
            "super" => vec![Target::Module(place[..place.len() - 1].to_vec())],
            name => self.look_up(place, name, trail),
        };
        if rest.is_empty() {
            return found;
        }
        let module = found.iter().find_map(|target| match target {
            Target::Module(inner) => Some(inner),
            _ => None,
        });
        module.map_or(vec![Target::Foreign], |inner| self.resolve(inner, rest, trail))
    }

    /// Glob imports are tried only if the module has nothing else of that name.
    fn look_up(&self, place: &[String], name: &str, trail: &[&Binding]) -> Vec<Target> {
        let bindings = &self.0[place].bindings;
        let named = bindings.iter().filter(|it| it.name == name);
        let mut found = Vec::from_iter(named.flat_map(|it| self.follow(place, it, trail)));
        for glob in bindings.iter().filter(|it| it.name == "*") {
            if found.is_empty()
                && let [Target::Module(inner)] = &self.follow(place, glob, trail)[..]
            {
                found = self.look_up(inner, name, &[trail, &[glob]].concat());
            }
        }
        found
    }

    /// `trail` holds the imports that are being followed already, so that none explains itself.
    fn follow(&self, place: &[String], binding: &Binding, trail: &[&Binding]) -> Vec<Target> {
        match &binding.meaning {
            Meaning::Defined(target) => vec![target.clone()],
            Meaning::Imported(_) if trail.iter().any(|it| std::ptr::eq(*it, binding)) => Vec::new(),
            Meaning::Imported(path) => self.resolve(place, path, &[trail, &[binding]].concat()),
        }
    }
}

impl Module {
    fn add_use(&mut self, mut path: Names, tree: &UseTree, is_public: bool) {
        let (leaf, alias) = match tree {
            UseTree::Path(step) => {
                path.push(step.ident.to_string());
                return self.add_use(path, &step.tree, is_public);
            }
            UseTree::Group(group) => {
                return group.items.iter().for_each(|it| self.add_use(path.clone(), it, is_public));
            }
            UseTree::Glob(_) => (None, Some("*".to_owned())),
            UseTree::Name(it) => (Some(&it.ident), None),
            UseTree::Rename(it) => (Some(&it.ident), Some(it.rename.to_string())),
        };
        path.extend(leaf.filter(|it| *it != "self").map(ToString::to_string));
        let name = alias.unwrap_or_else(|| path[path.len() - 1].clone());
        self.bindings.push(Binding { name, is_public, meaning: Meaning::Imported(path) });
    }
}

fn parse(file: &Path) -> Vec<Item> {
    syn::parse_file(&fs::read_to_string(file).unwrap()).unwrap().items
}

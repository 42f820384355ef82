//! The stable interfaces, compared with `tests/api`. `UPDATE_API=1` rewrites those files; a line that
//! was released must never leave them.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use quote::ToTokens;
use syn::{Attribute, Fields, ImplItem, Item, TraitItem, UseTree, Visibility};

use crate::support::Sandbox;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

fn compare(name: &str, lines: &BTreeSet<String>) {
    let path = Path::new(ROOT).join("tests/api").join(name);
    if std::env::var_os("UPDATE_API").is_some() {
        fs::write(&path, lines.iter().map(|line| format!("{line}\n")).collect::<String>()).unwrap();
    }
    let stored: BTreeSet<_> = fs::read_to_string(path).unwrap().lines().map(String::from).collect();
    let (gone, new) =
        (Vec::from_iter(stored.difference(lines)), Vec::from_iter(lines.difference(&stored)));
    assert!(
        gone.is_empty() && new.is_empty(),
        "{name}\ngone, which breaks users: {gone:#?}\nnew: {new:#?}"
    );
}

#[test]
fn the_grpc_api_is_unchanged() {
    let text =
        fs::read_to_string(format!("{ROOT}/crates/proto/proto/sealstone/v1/sealstone.proto"));
    let text: String =
        text.unwrap().lines().flat_map(|line| [line.split("//").next().unwrap(), " "]).collect();
    let (mut scope, mut lines) = (Vec::new(), BTreeSet::new());
    for piece in text.split_inclusive(['{', '}', ';']) {
        let words = piece.split_whitespace().collect::<Vec<_>>().join(" ");
        match words.chars().last() {
            Some('{') => scope.push(words),
            Some('}') => drop(lines.insert(format!("{} }}", scope.pop().unwrap()))),
            Some(_) => drop(lines.insert(format!("{} {words}", scope.join(" ")).trim().into())),
            None => {}
        }
    }
    compare("grpc.txt", &lines);
}

#[test]
fn the_commands_and_flags_are_unchanged() {
    let (sandbox, mut pending, mut lines) = (Sandbox::new(), vec![String::new()], BTreeSet::new());
    while let Some(command) = pending.pop() {
        let help = sandbox.run(&format!("{command} -h")).ok();
        let listed = help.lines().skip_while(|line| *line != "Commands:").skip(1);
        let names =
            listed.map_while(|line| line.split_whitespace().next()).filter(|it| *it != "help");
        pending.extend(names.map(|name| format!("{command} {name}")));
        let flags = help.lines().filter(|line| line.trim_start().starts_with('-'));
        let flags =
            flags.filter_map(|line| line.split_whitespace().find(|it| it.starts_with("--")));
        // Those of all commands are listed once.
        let own: Vec<_> =
            flags.filter(|flag| !lines.contains(&format!("sealstone {flag}"))).collect();
        lines.extend(
            own.iter().chain(&[""]).map(|it| format!("sealstone{command} {it}").trim().into()),
        );
    }
    compare("cli.txt", &lines);
}

#[test]
fn the_rust_api_is_unchanged() {
    for name in ["client", "lsm", "objects", "witness"] {
        let (dir, mut items) = (Path::new(ROOT).join("crates").join(name).join("src"), Vec::new());
        collect(&dir.join("lib.rs"), &dir, Some(""), &mut items);
        compare(&format!("{name}.txt"), &describe(&items));
    }
}

/// An item, and the path of its module if users can name that.
type Found = (Option<String>, Item);

fn collect(file: &Path, dir: &Path, path: Option<&str>, found: &mut Vec<Found>) {
    for item in syn::parse_file(&fs::read_to_string(file).unwrap()).unwrap().items {
        if let Item::Mod(module) = &item
            && module.content.is_none()
            && !is_hidden(&module.attrs)
        {
            let (name, inner) = (&module.ident, dir.join(module.ident.to_string()));
            let file = Some(inner.join("mod.rs")).filter(|it| it.exists());
            let path = path.filter(|_| is_public(&module.vis)).map(|it| format!("{it}{name}::"));
            collect(&file.unwrap_or(inner.with_extension("rs")), &inner, path.as_deref(), found);
        }
        found.push((path.map(String::from), item));
    }
}

fn describe(items: &[Found]) -> BTreeSet<String> {
    let mut exports = Vec::new();
    for (path, item) in items.iter().filter_map(|(path, item)| Some((path.as_ref()?, item))) {
        let mut names = Vec::from_iter(declaration(item).map(|(name, _)| name));
        if let Item::Use(import) = item
            && is_public(&import.vis)
        {
            imported(&import.tree, &mut names);
        }
        exports.extend(names.into_iter().map(|name| (format!("export {path}{name}"), name)));
    }
    let (mut lines, names): (BTreeSet<_>, BTreeSet<_>) = exports.into_iter().unzip();
    let declared =
        items.iter().filter_map(|(_, item)| declaration(item).or_else(|| implementation(item)));
    for (name, parts) in declared.filter(|(name, _)| names.contains(name)) {
        lines.extend(parts.iter().map(|part| format!("{name}: {part}")));
    }
    lines
}

fn imported(tree: &UseTree, names: &mut Vec<String>) {
    match tree {
        UseTree::Path(path) => imported(&path.tree, names),
        UseTree::Group(group) => group.items.iter().for_each(|tree| imported(tree, names)),
        UseTree::Rename(rename) => names.push(text(&rename.rename)),
        other => names.push(text(other)),
    }
}

/// A public item's name, and a line for each thing that users can depend on.
fn declaration(item: &Item) -> Option<(String, Vec<String>)> {
    let (vis, attrs, name, mut parts) = match item {
        Item::Const(it) => (&it.vis, &it.attrs, &it.ident, vec![format!("const {}", text(&it.ty))]),
        Item::Fn(it) => (&it.vis, &it.attrs, &it.sig.ident, vec![text(&it.sig)]),
        Item::Type(it) => (&it.vis, &it.attrs, &it.ident, vec![format!("type {}", text(&it.ty))]),
        Item::Struct(it) => {
            let public = fields(&it.fields, |field| is_public(&field.vis));
            (
                &it.vis,
                &it.attrs,
                &it.ident,
                [vec![format!("struct{}", text(&it.generics))], public].concat(),
            )
        }
        Item::Enum(it) => {
            let variant = |it: &syn::Variant| {
                format!("{}({})", it.ident, fields(&it.fields, |_| true).join(", "))
            };
            (&it.vis, &it.attrs, &it.ident, it.variants.iter().map(variant).collect())
        }
        Item::Trait(it) => {
            let method = |item: &TraitItem| match item {
                TraitItem::Fn(it) if it.default.is_some() => format!("provided {}", text(&it.sig)),
                TraitItem::Fn(it) => format!("required {}", text(&it.sig)),
                other => text(other),
            };
            (&it.vis, &it.attrs, &it.ident, it.items.iter().map(method).collect())
        }
        _ => return None,
    };
    let marks = attrs
        .iter()
        .filter(|it| it.path().is_ident("derive") || it.path().is_ident("non_exhaustive"));
    parts.extend(marks.map(|it| text(&it.meta)));
    (is_public(vis) && !is_hidden(attrs)).then(|| (name.to_string(), parts))
}

fn implementation(item: &Item) -> Option<(String, Vec<String>)> {
    let Item::Impl(block) = item else { return None };
    let syn::Type::Path(of) = &*block.self_ty else { return None };
    let methods = block.items.iter().filter_map(|item| match item {
        ImplItem::Fn(it) if is_public(&it.vis) && !is_hidden(&it.attrs) => Some(text(&it.sig)),
        _ => None,
    });
    let traits = block.trait_.iter().map(|(_, name, _)| format!("impl {}", text(name)));
    Some((of.path.segments.last()?.ident.to_string(), methods.chain(traits).collect()))
}

fn fields(fields: &Fields, is_wanted: impl Fn(&syn::Field) -> bool) -> Vec<String> {
    let field = |it: &syn::Field| format!("{} {}", text(&it.ident), text(&it.ty)).trim().into();
    fields.iter().filter(|it| is_wanted(it)).map(field).collect()
}

fn is_public(visibility: &Visibility) -> bool {
    matches!(visibility, Visibility::Public(_))
}

fn is_hidden(attrs: &[Attribute]) -> bool {
    attrs.iter().any(|it| it.path().is_ident("cfg") || text(&it.meta) == "doc(hidden)")
}

/// As it would be written, near enough.
fn text(tokens: &impl ToTokens) -> String {
    let tight = [" <", "< ", " >", " (", " ,", " :", ":: ", "& "];
    let text = tokens.to_token_stream().to_string();
    tight
        .iter()
        .fold(text, |text, it| text.replace(it, it.trim()))
        .replace(",)", ")")
        .replace("(mut self", "(self")
}

//! Describes one Rust item, with a line for each thing that users can depend on.

use quote::ToTokens;
use syn::{Attribute, Fields, ImplItem, Item, ItemImpl, TraitItem, Visibility};

/// Returns an item's name and lines, or `None` if the item is not public.
pub fn declaration(item: &Item) -> Option<(String, Vec<String>)> {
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

/// The lines of an `impl` block: its trait, or its public methods.
pub fn implementation(block: &ItemImpl) -> Vec<String> {
    let methods = block.items.iter().filter_map(|item| match item {
        ImplItem::Fn(it) if is_public(&it.vis) && !is_hidden(&it.attrs) => Some(text(&it.sig)),
        _ => None,
    });
    let traits = block.trait_.iter().map(|(_, name, _)| format!("impl {}", text(name)));
    methods.chain(traits).collect()
}

fn fields(fields: &Fields, is_wanted: impl Fn(&syn::Field) -> bool) -> Vec<String> {
    let field = |it: &syn::Field| format!("{} {}", text(&it.ident), text(&it.ty)).trim().into();
    fields.iter().filter(|it| is_wanted(it)).map(field).collect()
}

pub fn is_public(visibility: &Visibility) -> bool {
    matches!(visibility, Visibility::Public(_))
}

/// Whether an item is left out of the documentation, or out of some builds.
pub fn is_hidden(attrs: &[Attribute]) -> bool {
    attrs.iter().any(|it| it.path().is_ident("cfg") || text(&it.meta) == "doc(hidden)")
}

/// Prints tokens nearly as they would be written.
fn text(tokens: &impl ToTokens) -> String {
    let tight = [" <", "< ", " >", " (", " ,", " :", ":: ", "& "];
    let text = tokens.to_token_stream().to_string();
    tight
        .iter()
        .fold(text, |text, it| text.replace(it, it.trim()))
        .replace(",)", ")")
        .replace("(mut self", "(self")
}

//! The files that a step of work has created, and that nothing names yet.

use crate::Result;
use crate::storage::{FileKind, FileName};
use crate::table::TableBuilder;
use crate::tree::Tree;
use crate::values::ValueTableBuilder;

/// Removes its files when it is dropped, unless they are kept.
pub(super) struct NewFiles<'a> {
    tree: &'a Tree,
    names: Vec<FileName>,
}

impl<'a> NewFiles<'a> {
    pub(super) fn new(tree: &'a Tree) -> Self {
        Self { tree, names: Vec::new() }
    }

    pub(super) fn table(&mut self) -> Result<TableBuilder> {
        let name = self.tree.new_name(FileKind::Table);
        let builder = TableBuilder::create(self.tree.table_context(), name, self.tree.layout())?;
        self.names.push(name);
        Ok(builder)
    }

    pub(super) fn value_table(&mut self) -> Result<ValueTableBuilder> {
        let table = self.table()?;
        Ok(ValueTableBuilder::new(table, self.tree.table_context()))
    }

    /// Leaves the files for the MANIFEST to name.
    pub(super) fn keep(&mut self) {
        self.names.clear();
    }
}

impl Drop for NewFiles<'_> {
    fn drop(&mut self) {
        self.names.iter().for_each(|&name| self.tree.directory().discard(name));
    }
}

//! The folders of the larger crates form layers, as `docs/architecture.md` draws them.

#![allow(clippy::indexing_slicing, clippy::unwrap_used, reason = "a test may panic")]

mod source;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::path::{Path, PathBuf};

use self::source::Source;

/// Paths are relative to the workspace, where Cargo runs this test.
const ROOTS: [&str; 9] = [
    "crates/lsm/src/lib.rs",
    "crates/machine/src/lib.rs",
    "crates/replication/src/lib.rs",
    "crates/shards/src/lib.rs",
    "crates/cluster/src/lib.rs",
    "crates/backend/src/lib.rs",
    "crates/etcd/src/lib.rs",
    "crates/server/src/lib.rs",
    "src/main.rs",
];

/// What each file or folder imports.
type Graph = BTreeMap<PathBuf, BTreeSet<PathBuf>>;

#[test]
fn no_files_or_folders_import_each_other() {
    let mut graph = Graph::new();
    for root in ROOTS {
        let source = Source::read(root.as_ref());
        assert!(!source.imports().is_empty(), "no imports were found below {root}");
        source
            .imports()
            .into_iter()
            .for_each(|(user, origin)| add_import(&mut graph, user, origin));
    }
    let cycles: Vec<_> = graph.keys().filter_map(|start| shortest_cycle(&graph, start)).collect();
    assert!(cycles.is_empty(), "these import in a circle:\n{}", cycles.join("\n"));
}

#[test]
fn the_methods_of_a_type_are_in_its_own_folder() {
    let mut strays = Vec::new();
    for root in ROOTS {
        for (name, block, origin) in Source::read(root.as_ref()).impl_blocks() {
            if block.parent() != origin.parent() {
                strays.push(format!("{} extends {name} of {}", block.display(), origin.display()));
            }
        }
    }
    assert!(strays.is_empty(), "{}", strays.join("\n"));
}

#[test]
fn a_circle_through_different_files_of_two_folders_is_found() {
    let mut graph = Graph::new();
    add_import(&mut graph, "src/a/x.rs".as_ref(), "src/b/x.rs".as_ref());
    assert_eq!(shortest_cycle(&graph, "src/a".as_ref()), None);
    add_import(&mut graph, "src/b/y.rs".as_ref(), "src/a/y.rs".as_ref());
    assert_eq!(shortest_cycle(&graph, "src/a".as_ref()).unwrap(), "src/a -> src/b -> src/a");
}

/// Counts an import between the two entries of the deepest folder that holds both files.
fn add_import(graph: &mut Graph, user: &Path, origin: &Path) {
    let shared = user.iter().zip(origin).take_while(|(left, right)| left == right).count();
    let entry = |file: &Path| file.iter().take(shared + 1).collect::<PathBuf>();
    graph.entry(entry(user)).or_default().insert(entry(origin));
}

fn shortest_cycle(graph: &Graph, start: &Path) -> Option<String> {
    let mut seen = BTreeSet::new();
    let mut trails = VecDeque::from([(start, start.display().to_string())]);
    while let Some((last, trail)) = trails.pop_front() {
        for next in graph.get(last).into_iter().flatten() {
            let trail = format!("{trail} -> {}", next.display());
            if next == start {
                return Some(trail);
            }
            if seen.insert(next) {
                trails.push_back((next, trail));
            }
        }
    }
    None
}

//! A set of spans in which those that contain a key are found in logarithmic time.
//!
//! It is a treap: a search tree by the spans' starts, and a heap by random priorities, which keeps
//! it shallow. Each node knows the span below it that ends last.

use std::cmp::Ordering;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use machine::etcd::Span;

/// Each span has a number that no other has, and a value.
pub struct Intervals<T> {
    root: Tree<T>,
    /// A client cannot guess the priorities, and so cannot make the tree deep.
    priorities: RandomState,
}

type Tree<T> = Option<Box<Node<T>>>;

struct Node<T> {
    span: Arc<Span>,
    number: u64,
    value: T,
    priority: u64,
    ends_last: Arc<Span>,
    left: Tree<T>,
    right: Tree<T>,
}

impl<T> Default for Intervals<T> {
    fn default() -> Self {
        Self { root: None, priorities: RandomState::new() }
    }
}

impl<T> Intervals<T> {
    /// Adds a span.
    pub fn insert(&mut self, span: Arc<Span>, number: u64, value: T) {
        let (before, after) = split(self.root.take(), &span, number);
        let (priority, ends_last) = (self.priorities.hash_one(number), span.clone());
        let node = Node { span, number, value, priority, ends_last, left: None, right: None };
        self.root = join(join(before, Some(Box::new(node))), after);
    }

    /// Whether the value of any span that contains `key` passes `test`. It stops at the first.
    pub fn any(&self, key: &[u8], test: &mut impl FnMut(&T) -> bool) -> bool {
        any(&self.root, key, test)
    }

    pub(super) fn remove(&mut self, span: &Span, number: u64) {
        remove(&mut self.root, span, number);
    }

    /// Removes the spans that contain `key`, or with no key all, and hands them to `take`.
    pub(super) fn take(&mut self, key: Option<&[u8]>, take: &mut impl FnMut(u64, T)) {
        take_from(&mut self.root, key, take);
    }
}

impl<T> Node<T> {
    fn compare(&self, span: &Span, number: u64) -> Ordering {
        (&self.span.start, self.number).cmp(&(&span.start, number))
    }

    /// Call this whenever a child has changed.
    fn update(&mut self) {
        let children = self.left.iter().chain(&self.right).map(|child| &child.ends_last);
        let last = children.fold(&self.span, |a, b| if b.ends_after(a) { b } else { a });
        if !Arc::ptr_eq(last, &self.ends_last) {
            self.ends_last = last.clone();
        }
    }
}

/// Returns the nodes that come before this span, and the others.
fn split<T>(tree: Tree<T>, span: &Span, number: u64) -> (Tree<T>, Tree<T>) {
    let Some(mut node) = tree else { return (None, None) };
    let other;
    if node.compare(span, number).is_lt() {
        (node.right, other) = split(node.right.take(), span, number);
        node.update();
        (Some(node), other)
    } else {
        (other, node.left) = split(node.left.take(), span, number);
        node.update();
        (other, Some(node))
    }
}

fn join<T>(before: Tree<T>, after: Tree<T>) -> Tree<T> {
    let mut top = match (before, after) {
        (Some(mut before), Some(after)) if before.priority > after.priority => {
            before.right = join(before.right.take(), Some(after));
            before
        }
        (before @ Some(_), Some(mut after)) => {
            after.left = join(before, after.left.take());
            after
        }
        (before, after) => return before.or(after),
    };
    top.update();
    Some(top)
}

fn remove<T>(tree: &mut Tree<T>, span: &Span, number: u64) {
    let Some(node) = tree else { return };
    match node.compare(span, number) {
        Ordering::Less => remove(&mut node.right, span, number),
        Ordering::Greater => remove(&mut node.left, span, number),
        Ordering::Equal => return *tree = join(node.left.take(), node.right.take()),
    }
    node.update();
}

fn any<T>(tree: &Tree<T>, key: &[u8], test: &mut impl FnMut(&T) -> bool) -> bool {
    let Some(node) = tree.as_ref().filter(|node| node.ends_last.reaches(key)) else { return false };
    (node.span.contains(key) && test(&node.value))
        || any(&node.left, key, test)
        || (*node.span.start <= *key && any(&node.right, key, test))
}

/// Says whether it has removed any.
fn take_from<T>(tree: &mut Tree<T>, key: Option<&[u8]>, take: &mut impl FnMut(u64, T)) -> bool {
    let may_match = |node: &Node<T>| key.is_none_or(|key| node.ends_last.reaches(key));
    let Some(node) = tree.as_mut().filter(|node| may_match(node)) else { return false };
    let mut has_changed = take_from(&mut node.left, key, take);
    if key.is_none_or(|key| *node.span.start <= *key) {
        has_changed |= take_from(&mut node.right, key, take);
    }
    if let Some(node) = tree.take_if(|node| key.is_none_or(|key| node.span.contains(key))) {
        let Node { number, value, left, right, .. } = *node;
        *tree = join(left, right);
        take(number, value);
        return true;
    }
    tree.iter_mut().filter(|_| has_changed).for_each(|node| node.update());
    has_changed
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    #[test]
    fn it_finds_what_a_list_would() {
        for seed in 0..50 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let (mut tree, mut list) = (Intervals::default(), BTreeMap::<u64, Arc<Span>>::new());
            for number in 0..1000 {
                let [key, end] = [1, 0].map(|least| -> Vec<u8> {
                    (0..rng.usize(least..4)).map(|_| rng.u8(..4)).collect()
                });
                let mut found = 0;
                tree.any(&key, &mut |()| {
                    found += 1;
                    false
                });
                assert_eq!(found, list.values().filter(|it| it.contains(&key)).count());
                match rng.u8(..10) {
                    0 => {
                        let key = Some(&key[..]).filter(|_| rng.u8(..30) > 0);
                        let mut taken = Vec::new();
                        tree.take(key, &mut |number, ()| taken.push(number));
                        taken.sort_unstable();
                        let matches = |span: &Span| key.is_none_or(|key| span.contains(key));
                        let numbers = list.iter().filter(|it| matches(it.1)).map(|it| *it.0);
                        assert_eq!(taken, Vec::from_iter(numbers), "seed {seed}");
                        list.retain(|_, span| !matches(span));
                    }
                    1 | 2 => {
                        let old = rng.u64(..=number);
                        tree.remove(&list.remove(&old).unwrap_or(Span::key(&key).into()), old);
                    }
                    _ => {
                        list.insert(number, Span::new(&key, &end).into());
                        tree.insert(list[&number].clone(), number, ());
                    }
                }
            }
        }
    }

    #[test]
    fn spans_that_come_in_order_leave_it_shallow() {
        fn depth(tree: &Tree<()>) -> usize {
            tree.as_ref().map_or(0, |node| 1 + depth(&node.left).max(depth(&node.right)))
        }
        let mut tree = Intervals::default();
        (0..20_000_u64).for_each(|it| tree.insert(Span::key(&it.to_be_bytes()).into(), it, ()));
        assert!(depth(&tree.root) < 80);
    }
}

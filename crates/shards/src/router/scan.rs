//! Scans, which go from shard to shard in the order of their keys.

use std::collections::VecDeque;
use std::sync::Arc;

use machine::shard::Span;

use super::call::Call;
use super::hold::Hold;
use super::reads::{Cut, Cutting, Piece};
use crate::context::Coordinated;
use crate::error::{Error, Result};
use crate::peers::Route;
use crate::request::{Page, Query, Step};

/// What is left of a scan.
pub(super) struct Course {
    query: Query,
    /// The shards that it has yet to read or to finish, in its direction, each with its keys.
    pub ahead: VecDeque<(Arc<Route>, Span)>,
    /// Whether the first of them has begun.
    is_under_way: bool,
}

impl Course {
    pub fn new(call: &Call, query: Query) -> Result<Self> {
        let mut ahead = call.cx().directory.cut(&Span::range(&query.keyspace, &query.range))?;
        if query.reverse {
            ahead.reverse();
        }
        Ok(Self { query, ahead: ahead.into(), is_under_way: false })
    }

    /// The step that reads the next page, from the first shard ahead.
    pub fn next_step(&self) -> Step {
        match self.ahead.front().filter(|_| !self.is_under_way) {
            Some((_, span)) => Step::Scan(Query { range: span.to_range(), ..self.query.clone() }),
            None => Step::NextPage(()),
        }
    }

    /// Takes the page that this step has read, and makes it one of the whole scan.
    pub fn advance(&mut self, mut page: Page) -> Page {
        self.query
            .limit
            .iter_mut()
            .for_each(|left| *left = left.saturating_sub(page.entries.len() as u64));
        self.is_under_way = !page.is_last;
        if page.is_last {
            self.ahead.pop_front();
        }
        page.is_last = self.ahead.is_empty() || self.query.limit == Some(0);
        page
    }
}

/// A scan of one moment. Between pages it holds a snapshot in each shard ahead, and no lock.
pub struct Scan {
    course: Course,
    /// There is one for each shard ahead.
    holds: VecDeque<Hold>,
    _open: Coordinated,
}

impl Call {
    /// Begins a scan. Returns its first page, and the rest unless that is the last.
    ///
    /// # Errors
    ///
    /// The refusal of a shard.
    pub async fn scan(&self, query: Query, is_fresh: bool) -> Result<(Page, Option<Scan>)> {
        let mut cutting = Cutting::new(self, is_fresh);
        loop {
            let begun = self.try_scan(&cutting, &query).await;
            if let Some(begun) = cutting.settle(begun).await {
                return begun;
            }
        }
    }

    async fn try_scan(&self, cutting: &Cutting<'_>, query: &Query) -> Result<(Page, Option<Scan>)> {
        let mut course = Course::new(self, query.clone())?;
        // A scan with a limit often ends in its first shard, and then needs no other.
        let mut count = if query.limit.is_some() { 1 } else { course.ahead.len() };
        loop {
            let mut step = Some(course.next_step());
            let piece = |(route, span): &(Arc<Route>, Span)| Piece {
                route: route.clone(),
                spans: vec![span.clone()],
                step: step.take(),
            };
            let mut pieces: Vec<_> = course.ahead.iter().take(count).map(piece).collect();
            if query.reverse {
                pieces.reverse();
            }
            let Cut { mut holds, _open } = cutting.cut(pieces).await?;
            if query.reverse {
                holds.reverse();
            }
            let first = holds
                .first_mut()
                .map(|(_, reply)| std::mem::take(&mut reply.page))
                .unwrap_or_default();
            if count < course.ahead.len() && query.limit != Some(first.entries.len() as u64) {
                count = course.ahead.len();
                continue;
            }
            let page = course.advance(first);
            let holds = holds.into_iter().map(|(hold, _)| hold).collect();
            return Ok(Scan { course, holds, _open }.with_page(page));
        }
    }
}

impl Scan {
    /// Returns the next page, and the rest unless that is the last. A page may be empty.
    ///
    /// # Errors
    ///
    /// The refusal of a shard. It fails as without a quorum if a snapshot's member is gone.
    pub async fn next_page(mut self) -> Result<(Page, Option<Self>)> {
        let hold = self.holds.front_mut().ok_or(Error::Elsewhere)?;
        let reply =
            hold.deliver(Some(self.course.next_step()), true).await.map_err(Error::of_read)?;
        let page = self.course.advance(reply.page);
        Ok(self.with_page(page))
    }

    fn with_page(mut self, page: Page) -> (Page, Option<Self>) {
        if self.holds.len() > self.course.ahead.len() {
            self.holds.pop_front();
        }
        let rest = (!page.is_last).then_some(self);
        (page, rest)
    }
}

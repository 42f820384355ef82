//! What a caller may do with etcd's keys.
//!
//! Each check must pass twice: by the client's grants, and while etcd's authentication is on, by the
//! roles of the user that it has logged in as. So roles can narrow a grant, and never widen it.

use std::ops::Bound::{Excluded, Included, Unbounded};

use sealstone_proto::etcd::{Permission, permission::Type};
use sealstone_proto::v1::{KeyRange, Right};
use tonic::Status;

use super::config::{Auth, Login, ROOT, User};
use super::errors::{self, ensure};
use super::history::Reader;
use super::span::Span;
use crate::access::{ETCD_KEYSPACE, Rights};
use crate::audit::Denial;

type Result<T, E = Status> = std::result::Result<T, E>;
/// The first key after a run of keys, or `None` if the run has no end.
type End = Option<Vec<u8>>;

/// A client's grants, and its user.
#[derive(Clone, Copy)]
pub struct Permit<'a> {
    rights: &'a Rights,
    /// This is absent while authentication is off, and for the server itself.
    login: Option<(&'a Auth, &'a Login)>,
    /// Whether that login is by a token which no longer counts.
    has_ended: bool,
}

impl<'a> Permit<'a> {
    /// Without a `login`, only the grants count.
    pub fn new(rights: &'a Rights, auth: &'a Auth, login: Option<&'a Login>) -> Self {
        let login = login.filter(|_| auth.is_enabled());
        let has_ended =
            login.is_some_and(|it| it.stamp.is_some() && it.stamp != auth.stamp(&it.name));
        Self { rights, login: Some(auth).zip(login), has_ended }
    }

    /// The same without the user, for what etcd allows before a login.
    #[must_use]
    pub fn grants_only(self) -> Self {
        Self { login: None, has_ended: false, ..self }
    }

    /// Demands `right` on all of `span`. With no span, it demands a grant of `right` on some keys,
    /// and a login. An admin's right takes the role `root`.
    ///
    /// # Errors
    ///
    /// etcd's `permission denied`, or its error for a missing or invalid login.
    pub fn require(self, right: Right, span: Option<&Span>) -> Result<()> {
        self.check(right, span).map_err(|refusal| self.deny(span, refusal))
    }

    /// Demands the right to back the store up. While authentication is on, that takes the role `root`.
    ///
    /// # Errors
    ///
    /// Those of [`require`](Self::require).
    pub fn require_backup(self) -> Result<()> {
        self.rights.require_on_store(Right::Backup).map_err(|_| errors::permission_denied())?;
        Permit { rights: &Rights::everything(), ..self }.require_admin()
    }

    fn deny(self, span: Option<&Span>, refusal: Status) -> Status {
        let on_keys = |span: &Span| span.with_keys(|keys| Denial::on(ETCD_KEYSPACE, keys));
        let denial = span.map(on_keys).unwrap_or_default();
        match self.login.filter(|(_, login)| !login.name.is_empty()) {
            Some((_, login)) => denial.of_user(&login.name).attach_to(refusal),
            None => denial.attach_to(refusal),
        }
    }

    fn check(self, right: Right, span: Option<&Span>) -> Result<()> {
        let is_within = |span: &Span, prefix: &[u8]| {
            prefix.is_empty() || KeyRange::new::<&[u8]>(span.bounds()).is_within(prefix)
        };
        let covers = |prefix: &[u8]| span.is_none_or(|span| is_within(span, prefix));
        ensure(self.rights.has(ETCD_KEYSPACE, right, covers), errors::permission_denied)?;
        self.check_token()?;
        let Some((auth, login)) = self.login else { return Ok(()) };
        ensure(!login.name.is_empty(), errors::empty_user)?;
        if right == Right::Admin {
            let user = auth.users.get(&login.name).ok_or_else(errors::user_not_found)?;
            return ensure(user.has_role(ROOT), errors::permission_denied);
        }
        let Some(span) = span else { return Ok(()) };
        let reaches_end = match (self.runs(right).end_at(&span.start)?, &span.end) {
            (None, _) | (_, Included(_)) => true,
            (Some(reached), Excluded(end)) => reached >= *end,
            (Some(_), Unbounded) => false,
        };
        ensure(reaches_end, errors::permission_denied)
    }

    /// Demands a grant on some of etcd's keys, whoever the user is.
    ///
    /// # Errors
    ///
    /// etcd's `permission denied`.
    pub fn require_any_grant(self) -> Result<()> {
        self.grants_only().require(Right::Read, None)
    }

    /// Demands an admin's right on all keys.
    ///
    /// # Errors
    ///
    /// Those of [`require`](Self::require).
    pub fn require_admin(self) -> Result<()> {
        self.require(Right::Admin, Some(&Span::all()))
    }

    /// Demands `right` on every key of the lease `id`. It reads one key for each run of keys that the
    /// caller has the right on, however many the lease has there.
    ///
    /// # Errors
    ///
    /// Those of [`require`](Self::require), or the store's fault.
    pub fn require_on_lease(self, right: Right, reader: Reader<'_>, id: i64) -> crate::Result<()> {
        if id == 0 || self.require(right, Some(&Span::new(&[0], &[0]))).is_ok() {
            return Ok(());
        }
        self.require(right, None)?;
        let (mut from, mut runs) = (Some(vec![0]), self.runs(right));
        while let Some(start) = from
            && let Some(key) = reader.first_key_of_lease(id, &start)?
        {
            self.grants_only().require(right, Some(&Span::key(&key)))?;
            let ends = [self.end_of_grants(right, &key), runs.end_at(&key)?];
            from = ends.into_iter().flatten().min();
        }
        Ok(())
    }

    /// Refuses a token that does not count. A client that has shown none passes.
    ///
    /// # Errors
    ///
    /// etcd's `invalid auth token`.
    pub fn check_token(self) -> Result<()> {
        ensure(!self.has_ended, errors::invalid_token)
    }

    /// Whether the user's roles may allow less than the grants do.
    pub fn is_narrowed(self) -> bool {
        self.login.is_some() && self.user().is_none_or(|user| !user.has_role(ROOT))
    }

    /// The user that the caller has logged in as, while authentication is on.
    pub fn user(self) -> Option<&'a User> {
        self.login.and_then(|(auth, login)| auth.users.get(&login.name))
    }

    /// Where the widest grant of `right` on `key` ends.
    fn end_of_grants(self, right: Right, key: &[u8]) -> End {
        let prefixes = self.rights.prefixes(ETCD_KEYSPACE, right);
        let widest = prefixes.filter(|it| key.starts_with(it)).min_by_key(|it| it.len())?;
        KeyRange::prefix(widest).end
    }

    /// The keys on which the user's roles give `right`.
    fn runs(self, right: Right) -> Runs<'a> {
        let Some((auth, _)) = self.login.filter(|_| self.is_narrowed()) else {
            return Runs { permissions: Vec::new().into_iter(), reached: None };
        };
        let wanted = if right == Right::Read { Type::Read } else { Type::Write };
        let gives =
            |it: &&Permission| [wanted, Type::Readwrite].map(i32::from).contains(&it.perm_type);
        let names = self.user().into_iter().flat_map(|user| &user.roles);
        let roles = names.filter_map(|name| auth.roles.get(name));
        let mut permissions = Vec::from_iter(roles.flat_map(|it| &it.permissions).filter(gives));
        // Each role's are in order already, so this only merges them.
        permissions.sort_by_key(|it| &it.key);
        Runs { permissions: permissions.into_iter(), reached: Some(Vec::new()) }
    }
}

/// Joins permissions that touch or overlap into runs of keys, in one pass.
struct Runs<'a> {
    permissions: std::vec::IntoIter<&'a Permission>,
    /// The end of the last run.
    reached: End,
}

impl Runs<'_> {
    /// Where the run ends that has `key`. Each call must have a later key than the one before.
    fn end_at(&mut self, key: &[u8]) -> Result<End> {
        self.reached = self.reached.take().map(|reached| reached.max(key.into()));
        while let Some(reached) = &mut self.reached
            && self.permissions.as_slice().first().is_some_and(|next| next.key <= *reached)
            && let Some(Permission { key: start, range_end, .. }) = self.permissions.next()
        {
            match &**range_end {
                [0] => self.reached = None,
                [] if start == reached => reached.push(0),
                end if end > &**reached => end.clone_into(reached),
                _ => {}
            }
        }
        ensure(self.reached.as_deref() != Some(key), errors::permission_denied)?;
        Ok(self.reached.clone())
    }
}

//! Changing users and roles, with etcd's rules and errors.

use std::collections::btree_map::Entry;

use prost::{Message, Oneof};
use sealstone_proto::etcd::{
    AuthRoleGrantPermissionRequest, AuthRoleRevokePermissionRequest, AuthUserGrantRoleRequest,
    AuthUserRevokeRoleRequest, Permission,
};
use sealstone_proto::v1::AuditEvent;
use tonic::Status;

use super::auth::{Auth, ROOT, Role, User};
use crate::access::ETCD_KEYSPACE;
use crate::audit::{event, event_on};
use crate::etcd::errors::{self, ensure};
use crate::etcd::span::Span;

/// A change to the users or the roles.
#[derive(Clone, PartialEq, Message)]
#[prost(skip_debug)]
pub struct AuthCommand {
    /// It is absent if this release does not know the change.
    #[prost(oneof = "AuthChange", tags = "1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11")]
    pub change: Option<AuthChange>,
}

/// The kinds of change.
#[derive(Clone, PartialEq, Oneof)]
#[prost(skip_debug)]
pub enum AuthChange {
    /// Turns authentication on, with this random secret for its tokens.
    #[prost(bytes, tag = 1)]
    Enable(Vec<u8>),
    /// Turns authentication off.
    #[prost(message, tag = 2)]
    Disable(()),
    /// Adds a user.
    #[prost(message, tag = 3)]
    AddUser(Password),
    /// Changes a user's password.
    #[prost(message, tag = 4)]
    SetPassword(Password),
    /// Deletes the user of this name.
    #[prost(string, tag = 5)]
    DeleteUser(String),
    /// Gives a user a role.
    #[prost(message, tag = 6)]
    GrantRole(AuthUserGrantRoleRequest),
    /// Takes a role from a user.
    #[prost(message, tag = 7)]
    RevokeRole(AuthUserRevokeRoleRequest),
    /// Adds a role of this name.
    #[prost(string, tag = 8)]
    AddRole(String),
    /// Deletes the role of this name, and takes it from its users.
    #[prost(string, tag = 9)]
    DeleteRole(String),
    /// Gives a role a permission.
    #[prost(message, tag = 10)]
    GrantPermission(AuthRoleGrantPermissionRequest),
    /// Takes a permission from a role.
    #[prost(message, tag = 11)]
    RevokePermission(AuthRoleRevokePermissionRequest),
}

/// A user's password. The proposer has hashed it, as that takes a random salt.
#[derive(Clone, PartialEq, Message)]
#[prost(skip_debug)]
pub struct Password {
    /// The user's name.
    #[prost(string, tag = 1)]
    pub name: String,
    /// See [`User::password_hash`].
    #[prost(bytes, optional, tag = 2)]
    pub hash: Option<Vec<u8>>,
}

impl AuthChange {
    /// What the audit trail says of it, which is nothing of a password or a secret.
    pub(crate) fn event(&self) -> AuditEvent {
        let on_keys = |action, key: &[u8], end: &[u8], detail| {
            let event = Span::new(key, end).with_keys(|keys| event_on(action, ETCD_KEYSPACE, keys));
            AuditEvent { detail, ..event }
        };
        match self {
            Self::Enable(_) => event("auth-enable", ""),
            Self::Disable(()) => event("auth-disable", ""),
            Self::AddUser(it) => event("user-add", &it.name),
            Self::SetPassword(it) => event("user-change-password", &it.name),
            Self::DeleteUser(name) => event("user-delete", name),
            Self::GrantRole(it) => event("user-grant-role", format!("{} to {}", it.role, it.user)),
            Self::RevokeRole(it) => {
                event("user-revoke-role", format!("{} from {}", it.role, it.name))
            }
            Self::AddRole(name) => event("role-add", name),
            Self::DeleteRole(name) => event("role-delete", name),
            Self::GrantPermission(it) => {
                let new = it.perm.clone().unwrap_or_default();
                let detail =
                    format!("{} to {}", new.perm_type().as_str_name().to_lowercase(), it.name);
                on_keys("role-grant-permission", &new.key, &new.range_end, detail)
            }
            Self::RevokePermission(it) => on_keys(
                "role-revoke-permission",
                &it.key,
                &it.range_end,
                format!("from {}", it.role),
            ),
        }
    }
}

impl Auth {
    pub(crate) fn apply(&mut self, change: AuthChange) -> Result<(), Status> {
        let password_set_at = self.revision().saturating_add(1);
        match change {
            AuthChange::Enable(secret) => return self.enable(secret),
            AuthChange::Disable(()) if !self.is_enabled() => return Ok(()),
            AuthChange::Disable(()) => self.token_secret = None,
            AuthChange::AddUser(Password { name, hash }) => {
                ensure(!name.is_empty(), errors::empty_user)?;
                let Entry::Vacant(entry) = self.users.entry(name) else {
                    return Err(errors::user_exists());
                };
                entry.insert(User { password_hash: hash, roles: Vec::new(), password_set_at });
            }
            AuthChange::SetPassword(Password { name, hash }) => {
                let user = self.user_mut(&name)?;
                // A user who was added without a password never gets one.
                user.password_hash = user.password_hash.take().and(hash);
                user.password_set_at = password_set_at;
            }
            AuthChange::DeleteUser(name) => {
                self.protect_root(name == ROOT)?;
                self.users.remove(&name).ok_or_else(errors::user_not_found)?;
            }
            AuthChange::GrantRole(AuthUserGrantRoleRequest { user, role }) => {
                let exists = role == ROOT || self.roles.contains_key(&role);
                let roles = &mut self.user_mut(&user)?.roles;
                ensure(exists, errors::role_not_found)?;
                let Err(at) = roles.binary_search(&role) else { return Ok(()) };
                roles.insert(at, role);
            }
            AuthChange::RevokeRole(AuthUserRevokeRoleRequest { name, role }) => {
                self.protect_root(name == ROOT && role == ROOT)?;
                let user = self.user_mut(&name)?;
                ensure(user.has_role(&role), errors::role_not_granted)?;
                user.roles.retain(|it| *it != role);
            }
            AuthChange::AddRole(name) => {
                ensure(!name.is_empty(), errors::empty_role)?;
                ensure(!self.roles.contains_key(&name), errors::role_exists)?;
                self.roles.insert(name, Role::default());
            }
            AuthChange::DeleteRole(name) => {
                self.protect_root(name == ROOT)?;
                self.roles.remove(&name).ok_or_else(errors::role_not_found)?;
                self.users.values_mut().for_each(|user| user.roles.retain(|it| *it != name));
            }
            AuthChange::GrantPermission(AuthRoleGrantPermissionRequest { name, perm }) => {
                self.grant_permission(&name, perm.ok_or_else(errors::permission_not_given)?)?;
            }
            AuthChange::RevokePermission(request) => {
                let is_named =
                    |it: &Permission| it.key == request.key && it.range_end == request.range_end;
                let permissions = &mut self.role_mut(&request.role)?.permissions;
                ensure(permissions.iter().any(is_named), errors::permission_not_granted)?;
                permissions.retain(|it| !is_named(it));
            }
        }
        self.changes = self.changes.saturating_add(1);
        Ok(())
    }

    fn enable(&mut self, secret: Vec<u8>) -> Result<(), Status> {
        if !self.is_enabled() {
            let root = self.users.get(ROOT).ok_or_else(errors::no_root_user)?;
            ensure(root.has_role(ROOT), errors::no_root_role)?;
            self.token_secret = Some(secret);
        }
        Ok(())
    }

    /// As in etcd, only the first permission that starts at the same key can be replaced.
    fn grant_permission(&mut self, role: &str, new: Permission) -> Result<(), Status> {
        let is_range = matches!(*new.range_end, [] | [0]) || new.key < new.range_end;
        ensure(!new.key.is_empty() && is_range, errors::invalid_auth_management)?;
        let permissions = &mut self.role_mut(role)?.permissions;
        match permissions.iter_mut().find(|it| it.key == new.key) {
            Some(first) if first.range_end == new.range_end => *first = new,
            _ => permissions.insert(permissions.partition_point(|it| it.key <= new.key), new),
        }
        Ok(())
    }

    fn protect_root(&self, is_harmed: bool) -> Result<(), Status> {
        ensure(!(is_harmed && self.is_enabled()), errors::invalid_auth_management)
    }

    fn user_mut(&mut self, name: &str) -> Result<&mut User, Status> {
        self.users.get_mut(name).ok_or_else(errors::user_not_found)
    }

    fn role_mut(&mut self, name: &str) -> Result<&mut Role, Status> {
        self.roles.get_mut(name).ok_or_else(errors::role_not_found)
    }
}

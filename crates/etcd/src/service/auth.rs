//! The Auth service.

use authcrypto::{SECRET_LEN, random_bytes};
use base64::{Engine, engine::general_purpose::STANDARD as BASE64};
use machine::audit::Denial;
use machine::etcd::{Action, Auth, AuthChange, AuthCommand, Password, Permit, ROOT, errors};
use prost::Message;
use tonic::Status;

use super::kv::check_size;
use crate::call::{Call, Standing};
use crate::error::{Result, from_share};
use crate::tokens;
use crate::wire::{permission::Type, *};

/// etcd's default for bcrypt. Each step doubles the time.
const COST: u32 = 10;
/// A hash that was made elsewhere with a higher cost matches no password, as it would hold a thread
/// for minutes.
const MAX_COST: u32 = 18;
const MAX_PASSWORD_LEN: usize = 72;

/// Defines the handlers whose request is all that the change needs.
macro_rules! changes {
    ($($name:ident($request:tt: $type:ty) -> $reply:ident = $change:expr;)*) => {$(
        pub(super) async fn $name(call: Call, $request: $type) -> Result<$reply> {
            Ok($reply { header: change(&call, $change).await? })
        }
    )*};
}

changes! {
    enable(_: AuthEnableRequest) -> AuthEnableResponse =
        AuthChange::Enable(random::<SECRET_LEN>()?.into());
    disable(_: AuthDisableRequest) -> AuthDisableResponse = AuthChange::Disable(());
    delete_user(it: AuthUserDeleteRequest) -> AuthUserDeleteResponse =
        AuthChange::DeleteUser(it.name);
    grant_role(it: AuthUserGrantRoleRequest) -> AuthUserGrantRoleResponse =
        AuthChange::GrantRole(it);
    revoke_role(it: AuthUserRevokeRoleRequest) -> AuthUserRevokeRoleResponse =
        AuthChange::RevokeRole(it);
    add_role(it: AuthRoleAddRequest) -> AuthRoleAddResponse = AuthChange::AddRole(it.name);
    delete_role(it: AuthRoleDeleteRequest) -> AuthRoleDeleteResponse =
        AuthChange::DeleteRole(it.role);
    grant_permission(it: AuthRoleGrantPermissionRequest) -> AuthRoleGrantPermissionResponse =
        AuthChange::GrantPermission(known_type(it)?);
    revoke_permission(it: AuthRoleRevokePermissionRequest) -> AuthRoleRevokePermissionResponse =
        AuthChange::RevokePermission(it);
}

async fn change(call: &Call, change: AuthChange) -> Result<Option<ResponseHeader>> {
    call.admit_if(|permit| permit.require_admin()).await?;
    let command = AuthCommand { change: Some(change) };
    check_size(call, &command)?;
    let outcome = call.propose(Action::Auth(command), None).await?;
    Ok(call.store.header(outcome.state.revision))
}

fn known_type(request: AuthRoleGrantPermissionRequest) -> Result<AuthRoleGrantPermissionRequest> {
    let is_known = request.perm.iter().all(|it| Type::try_from(it.perm_type).is_ok());
    if is_known { Ok(request) } else { Err(errors::invalid_auth_management()) }
}

pub(super) async fn add_user(
    call: Call,
    request: AuthUserAddRequest,
) -> Result<AuthUserAddResponse> {
    let hash = match request.options.unwrap_or_default().no_password {
        true => None,
        false => Some(hash(&call, request.password).await?),
    };
    let user = Password { name: request.name, hash };
    Ok(AuthUserAddResponse { header: change(&call, AuthChange::AddUser(user)).await? })
}

pub(super) async fn change_password(
    call: Call,
    request: AuthUserChangePasswordRequest,
) -> Result<AuthUserChangePasswordResponse> {
    let hash = match request.password.is_empty() {
        true => BASE64.decode(request.hashed_password).map_err(|_| no_password())?,
        false => hash(&call, request.password).await?,
    };
    let user = Password { name: request.name, hash: Some(hash) };
    Ok(AuthUserChangePasswordResponse {
        header: change(&call, AuthChange::SetPassword(user)).await?,
    })
}

async fn hash(call: &Call, password: String) -> Result<Vec<u8>> {
    if password.len() > MAX_PASSWORD_LEN {
        return Err(Status::unknown("bcrypt: password length exceeds 72 bytes"));
    }
    call.admit_if(|permit| permit.require_admin()).await?;
    let salt = random()?;
    let hash = move || bcrypt::hash_with_salt(password, COST, salt).ok();
    let hash = call.store.readers.hash(call.party(), hash).await.flatten();
    Ok(hash.ok_or_else(|| Status::internal("the password cannot be hashed"))?.to_string().into())
}

pub(super) async fn authenticate(
    call: Call,
    AuthenticateRequest { name, password }: AuthenticateRequest,
) -> Result<AuthenticateResponse> {
    let refuse = |refusal| Denial::default().of_user(&name).attach_to(refusal);
    // The token is made from the state that has this hash, so it ends if the password changes now.
    let look_up = |standing: &Standing| {
        let permit = standing.permit();
        permit.require_any_grant().or_else(|_| permit.grants_only().require_backup())?;
        let auth = &standing.config.auth;
        if !auth.is_enabled() {
            return Err(errors::auth_not_enabled());
        }
        let user = auth.users.get(&name).ok_or_else(|| refuse(errors::auth_failed()))?;
        let token = tokens::issue(auth, name.clone(), tokens::now());
        user.password_hash.clone().zip(token).ok_or_else(|| refuse(no_password()))
    };
    let (hash, token) = call.read_config(look_up).await?;
    let matches = move || {
        let hash = str::from_utf8(&hash).ok()?;
        hash.parse().ok().filter(|it: &bcrypt::HashParts| it.get_cost() <= MAX_COST)?;
        bcrypt::verify(password, hash).ok()
    };
    match call.store.readers.hash(call.party(), matches).await.flatten() {
        Some(true) => Ok(AuthenticateResponse { header: call.header(), token }),
        _ => Err(refuse(errors::auth_failed())),
    }
}

pub(super) async fn status(call: Call, _: AuthStatusRequest) -> Result<AuthStatusResponse> {
    let answer = |auth: &Auth, _: Permit<'_>| {
        let (enabled, auth_revision) = (auth.is_enabled(), auth.revision());
        Ok(AuthStatusResponse { header: call.header(), enabled, auth_revision })
    };
    read(&call, answer).await
}

pub(super) async fn user(call: Call, request: AuthUserGetRequest) -> Result<AuthUserGetResponse> {
    let answer = |auth: &Auth, permit: Permit<'_>| {
        if !(auth.is_enabled() && request.name == call.login.name) {
            permit.require_admin()?;
        }
        let user = auth.users.get(&request.name).ok_or_else(errors::user_not_found)?;
        Ok(AuthUserGetResponse { header: call.header(), roles: user.roles.clone() })
    };
    read(&call, answer).await
}

pub(super) async fn role(call: Call, request: AuthRoleGetRequest) -> Result<AuthRoleGetResponse> {
    let answer = |auth: &Auth, permit: Permit<'_>| {
        if !permit.user().is_some_and(|user| user.has_role(&request.role)) {
            permit.require_admin()?;
        }
        let role = auth.roles.get(&request.role).ok_or_else(errors::role_not_found)?;
        let all = Permission { perm_type: Type::Readwrite.into(), key: vec![], range_end: vec![0] };
        let perm = if request.role == ROOT { vec![all] } else { role.permissions.clone() };
        Ok(AuthRoleGetResponse { header: call.header(), perm })
    };
    read(&call, answer).await
}

pub(super) async fn users(call: Call, _: AuthUserListRequest) -> Result<AuthUserListResponse> {
    let answer = |auth: &Auth, permit: Permit<'_>| {
        permit.require_admin()?;
        Ok(AuthUserListResponse {
            header: call.header(),
            users: auth.users.keys().cloned().collect(),
        })
    };
    read(&call, answer).await
}

pub(super) async fn roles(call: Call, _: AuthRoleListRequest) -> Result<AuthRoleListResponse> {
    let answer = |auth: &Auth, permit: Permit<'_>| {
        permit.require_admin()?;
        Ok(AuthRoleListResponse {
            header: call.header(),
            roles: auth.roles.keys().cloned().collect(),
        })
    };
    read(&call, answer).await
}

/// A fresh read, for a client with any grant. It need not have logged in.
async fn read<T: Message>(
    call: &Call,
    answer: impl FnOnce(&Auth, Permit<'_>) -> Result<T>,
) -> Result<T> {
    let read = |standing: &Standing| {
        standing.permit().require_any_grant()?;
        standing.permit().check_token()?;
        let reply = answer(&standing.config.auth, standing.permit())?;
        call.caller.share.reserve_reply(reply.encoded_len()).map_err(from_share).map(|()| reply)
    };
    call.read_config(read).await
}

fn random<const N: usize>() -> Result<[u8; N]> {
    random_bytes().map_err(|cause| Status::internal(cause.to_string()))
}

fn no_password() -> Status {
    Status::unknown("auth: authentication failed, password was given for no password user")
}

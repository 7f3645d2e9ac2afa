//! API tokens. The cluster keeps only their hashes.

use onecron_core::{request::Action, view::TokenView};
use onecron_link::AccessToken;
use onecron_protocol::{
    Problem, check_name,
    operation::{Changed, CreateToken, ListTokens, RevokeToken, RotateToken, Seen},
};

use super::{Asked, Handled, Table, changes::change, look::look};

pub fn add(table: &mut impl Table) {
    table.route(list_tokens);
    table.route(create_token);
    table.route(rotate_token);
    table.route(revoke_token);
}

async fn list_tokens(asked: Asked, _: ListTokens) -> Handled<Vec<TokenView>> {
    let now = asked.node.cluster.clock.now();
    look(&asked, |view| {
        Ok(view.state().api_tokens(&asked.node.authorities, now))
    })
    .await
}

async fn create_token(
    asked: Asked,
    CreateToken {
        name,
        scopes,
        team,
        expires,
    }: CreateToken,
) -> Handled<String> {
    check_name("token", &name)?;
    let action = |token: &AccessToken| Action::CreateToken {
        name: name.clone(),
        scopes,
        digest: token.digest(),
        authority: Some(token.authority),
        team: team.map(Into::into),
        lifetime: expires.map(|expires| expires.0),
    };
    issue(&asked, &name, action).await
}

async fn rotate_token(asked: Asked, RotateToken { name, grace }: RotateToken) -> Handled<String> {
    let action = |token: &AccessToken| Action::RotateToken {
        name: name.clone(),
        digest: token.digest(),
        authority: token.authority,
        grace: grace.map(|grace| grace.0).unwrap_or_default(),
    };
    issue(&asked, &name, action).await
}

/// Makes a token's text, commits the action that `store` makes of it, and returns the text.
async fn issue(
    asked: &Asked,
    name: &str,
    store: impl FnOnce(&AccessToken) -> Action,
) -> Handled<String> {
    // Never the id of an Idempotency-Key: used again, that would bring a revoked token back.
    let id = asked.id;
    let token = asked
        .node
        .config
        .secret
        .token_for(format!("{id} {name}").as_bytes())?;
    let cluster = &asked.node.cluster;
    cluster.operate(id, asked.by(), store(&token)).await?;

    // A first attempt may have gone through a node with another secret.
    if cluster
        .current()
        .await?
        .api_token(&token.digest())
        .is_none()
    {
        let message = format!("the token {name} was made, but its text is lost");
        return Err(Problem::new(message, "rotate it").into());
    }
    Ok(Seen::of(token.expose().to_owned()))
}

async fn revoke_token(asked: Asked, request: RevokeToken) -> Handled<Changed> {
    change(&asked, |_| Ok((None, Action::RevokeToken(request.name)))).await
}

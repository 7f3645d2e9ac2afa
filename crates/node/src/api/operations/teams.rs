//! Creating, listing and removing teams.

use std::path::{Component, Path};

use onecron_core::{limits, model::Team, request::Action, view::TeamView};
use onecron_protocol::{
    Problem, check_team_name, excerpt,
    operation::{Changed, CreateTeam, ListTeams, RemoveTeam},
};
use onecron_schedule::{is_user_name, parse_tag, parse_targets};

use super::{Asked, Handled, Table, changes::change, look::look};

pub fn add(table: &mut impl Table) {
    table.route(list_teams);
    table.route(create_team);
    table.route(remove_team);
}

async fn list_teams(asked: Asked, _: ListTeams) -> Handled<Vec<TeamView>> {
    look(&asked, |view| Ok(view.state().teams())).await
}

async fn create_team(asked: Asked, request: CreateTeam) -> Handled<Changed> {
    let may_replace = request.replace;
    let team = team_of(request)?;
    change(&asked, |_| {
        Ok((None, Action::SetTeam { team, may_replace }))
    })
    .await
}

async fn remove_team(asked: Asked, request: RemoveTeam) -> Handled<Changed> {
    check_team_name(&request.name)?;
    change(&asked, |_| {
        Ok((None, Action::RemoveTeam(request.name.into())))
    })
    .await
}

fn team_of(request: CreateTeam) -> Result<Team, Problem> {
    let CreateTeam {
        name,
        users,
        env_dirs,
        tags,
        notify,
        max_jobs,
        max_running,
        ..
    } = request;
    check_team_name(&name)?;
    if [&users, &env_dirs, &tags]
        .iter()
        .any(|list| list.len() > limits::TEAM_LIST)
    {
        return Err(Problem::new(
            "the team has too many users, directories or tags",
            format!("give at most {} of each", limits::TEAM_LIST),
        ));
    }
    if let Some(user) = users
        .iter()
        .find(|user| !is_user_name(user) || *user == "root")
    {
        return Err(Problem::new(
            format!("`{}` cannot be a team's user", excerpt(user)),
            "name an account on the nodes other than root, which could do all that any team can",
        ));
    }
    if let Some(dir) = env_dirs.iter().find(|dir| !is_plain_directory(dir)) {
        return Err(Problem::new(
            format!("`{}` cannot be a team's directory", excerpt(dir)),
            "give the path from / of a directory that only this team uses, without `..`",
        ));
    }
    if max_running == Some(0) {
        return Err(Problem::new(
            "with a cap of 0 runs, nothing of the team would run",
            "use `onecron pause --team` for that",
        ));
    }
    if notify
        .as_ref()
        .is_some_and(|urls| urls.len() > limits::TEXT_BYTES)
    {
        return Err(Problem::new(
            "the URLs are too long",
            format!("keep them within {} bytes", limits::TEXT_BYTES),
        ));
    }

    Ok(Team {
        name: name.into(),
        users,
        env_dirs,
        tags: tags
            .iter()
            .map(|tag| parse_tag(tag))
            .collect::<Result<_, _>>()?,
        notify: notify
            .as_deref()
            .map(parse_targets)
            .transpose()?
            .unwrap_or_default(),
        max_jobs: max_jobs.unwrap_or(limits::TEAM_JOBS),
        max_running,
    })
}

fn is_plain_directory(text: &str) -> bool {
    let path = Path::new(text);
    path.is_absolute()
        && path.parent().is_some()
        && text.len() <= limits::TEXT_BYTES
        && !path.components().any(|part| part == Component::ParentDir)
}

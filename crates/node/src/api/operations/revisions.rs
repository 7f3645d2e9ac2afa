//! A file's revisions: listing and comparing them, going back to one, and removing the file.

use std::time::Duration;

use onecron_core::{
    Problem, State,
    request::{FileChange, Origin},
    view::{Preview, RevisionView, View},
};
use onecron_protocol::{
    Error,
    operation::{DeleteFile, DiffFile, ListRevisions, RollBackFile},
};
use similar::TextDiff;

use super::{
    Asked, Handled, Table,
    files::{file_name, revise},
    look::look,
    reads::page_size,
};
use crate::exec::files::parse_text;

/// After this a diff is still right, and may be longer than it has to be.
const DIFF_TIME: Duration = Duration::from_secs(2);

pub fn add(table: &mut impl Table) {
    table.route(list_revisions);
    table.route(diff_file);
    table.route(delete_file);
    table.route(roll_back_file);
}

async fn list_revisions(asked: Asked, request: ListRevisions) -> Handled<Vec<RevisionView>> {
    let limit = page_size(request.limit)?;
    look(&asked, |view| {
        let file = request.file.map(|name| asked.caller.whole_name(&name));
        view.revisions(file.as_deref(), limit)
            .map_err(Error::NotFound)
    })
    .await
}

async fn diff_file(asked: Asked, request: DiffFile) -> Handled<String> {
    let diff = |view: &mut View| {
        let file = view
            .state()
            .find_file(&asked.caller.whole_name(&request.file))
            .map_err(Error::NotFound)?;
        let to = request.to.unwrap_or(file.revision());
        let from = request.from.unwrap_or(to.saturating_sub(1));

        let text = |number| {
            file.content_of(number)
                .map(|content| content.map_or("", |(_, text)| text))
                .map_err(Error::NotFound)
        };
        let heading = |number| format!("{} (revision {number})", request.file);
        let diff = TextDiff::configure()
            .timeout(DIFF_TIME)
            .diff_lines(text(from)?, text(to)?);
        Ok(diff
            .unified_diff()
            .header(&heading(from), &heading(to))
            .to_string())
    };
    look(&asked, diff).await
}

async fn delete_file(
    asked: Asked,
    DeleteFile {
        file: name,
        message,
        dry_run,
    }: DeleteFile,
) -> Handled<Preview> {
    let removal = |state: &State| {
        let is_known = asked.caller.team().is_none() && state.find_file(&name).is_ok();
        let name = if is_known {
            name
        } else {
            file_name(&asked, state, &name, true)?
        };
        state.find_file(&name).map_err(Error::NotFound)?;
        Ok((
            vec![FileChange {
                name,
                file: None,
                origin: Origin::Operator,
            }],
            message,
        ))
    };
    revise(&asked, dry_run, removal).await
}

async fn roll_back_file(
    asked: Asked,
    RollBackFile {
        file: name,
        revision,
        message,
        dry_run,
    }: RollBackFile,
) -> Handled<Preview> {
    let name = asked.caller.whole_name(&name);
    let going_back = |state: &State| {
        let known = state.find_file(&name).map_err(Error::NotFound)?;
        let number = revision.unwrap_or(known.revision() - 1);
        if number == 0 {
            let hint = format!("`onecron apply --delete {name}` removes the file");
            return Err(
                Problem::new(format!("{name} has no revision before its first"), hint).into(),
            );
        }

        let file = match known.content_of(number).map_err(Error::NotFound)? {
            Some((kind, text)) => {
                parse_text(text, &name, None, |_| kind, &asked.node.exec.runner.host)
                    .map_err(Error::Refused)?
                    .pop()
            }
            None => None,
        };
        let message = message.unwrap_or_else(|| format!("back to revision {number}"));
        Ok((
            vec![FileChange {
                name,
                file,
                origin: Origin::Operator,
            }],
            Some(message),
        ))
    };
    revise(&asked, dry_run, going_back).await
}

//! The dashboard's files, which are part of the program.

use axum::http::header;
use onecron_protocol::operation::READ;

use super::routes::{Nothing, Route, Routes};

/// Only these files run, they fetch only from here, and no other site may frame them.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; \
                      base-uri 'none'; form-action 'none'; frame-ancestors 'none'";

macro_rules! script {
    ($name:literal) => {
        (
            concat!("GET /", $name),
            "text/javascript",
            include_str!(concat!("../../../dashboard/", $name)),
        )
    };
}

pub(super) fn add(routes: &mut Routes) {
    for (route, media, text) in [
        (
            "GET /",
            "text/html",
            include_str!("../../../dashboard/index.html"),
        ),
        (
            "GET /style.css",
            "text/css",
            include_str!("../../../dashboard/style.css"),
        ),
        script!("main.js"),
        script!("api.js"),
        script!("dom.js"),
        script!("timeline.js"),
        script!("tables.js"),
        script!("job.js"),
    ] {
        routes.add(Route::plain(route, READ), move |_, Nothing {}| async move {
            let headers = [
                (header::CONTENT_TYPE, format!("{media}; charset=utf-8")),
                (header::CONTENT_SECURITY_POLICY, POLICY.into()),
                (header::REFERRER_POLICY, "no-referrer".into()),
            ];
            Ok((headers, text))
        });
    }
}

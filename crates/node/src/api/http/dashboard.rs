//! The dashboard's files, which are part of the program.

use axum::{
    Router,
    http::header,
    response::{IntoResponse, Response},
    routing::get,
};
use onecron_protocol::operation::READ;

use super::routes::{Nothing, Route, Routes};

/// Only these files run, they fetch only from here, no text is ever parsed as HTML, and no other site may frame them.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; \
                      base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'";

#[derive(Clone, Copy)]
struct File {
    route: &'static str,
    media: &'static str,
    text: &'static str,
}

macro_rules! embedded {
    ($route:expr, $media:literal, $name:literal) => {
        File {
            route: $route,
            media: concat!($media, "; charset=utf-8"),
            text: include_str!(concat!("../../../dashboard/", $name)),
        }
    };
}

macro_rules! script {
    ($name:literal) => {
        embedded!(concat!("GET /", $name), "text/javascript", $name)
    };
}

const FILES: &[File] = &[
    embedded!("GET /", "text/html", "index.html"),
    embedded!("GET /style.css", "text/css", "style.css"),
    script!("actions.js"),
    script!("address.js"),
    script!("api.js"),
    script!("changes.js"),
    script!("cluster.js"),
    script!("dom.js"),
    script!("fresh.js"),
    script!("job.js"),
    script!("jobs.js"),
    script!("main.js"),
    script!("output.js"),
    script!("overview.js"),
    script!("parts.js"),
    script!("pictures.js"),
    script!("runs.js"),
    script!("session.js"),
    script!("settings.js"),
    script!("time.js"),
    script!("upcoming.js"),
];

impl IntoResponse for File {
    fn into_response(self) -> Response {
        let headers = [
            (header::CONTENT_TYPE, self.media),
            (header::CONTENT_SECURITY_POLICY, POLICY),
            (header::REFERRER_POLICY, "no-referrer"),
            (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
            (header::CACHE_CONTROL, "no-store"),
        ];
        (headers, self.text).into_response()
    }
}

/// On the node's own port they need a credential, as everything does.
pub(super) fn add(routes: &mut Routes) {
    for &file in FILES {
        routes.add(
            Route::plain(file.route, READ),
            move |_, Nothing {}| async move { Ok(file) },
        );
    }
}

pub(super) fn open_router() -> Router {
    let mut router = Router::new();
    for &file in FILES {
        router = router.route(
            file.route.trim_start_matches("GET "),
            get(async move || file),
        );
    }
    router
}

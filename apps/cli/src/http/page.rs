//! The web page, whose files are built into the program.

use axum::Router;
use axum::http::header;
use axum::routing::get;

/// The page loads nothing from elsewhere and runs no inline script, whatever a job's data holds.
const POLICY: &str = "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'";

macro_rules! files {
    ($($name:literal,)*) => { [$((concat!("/page/", $name), include_str!(concat!("../../web/", $name)))),*] };
}

const INDEX: &str = include_str!("../../web/src/index.html");
const FILES: &[(&str, &str)] = &files![
    "src/api.js",
    "src/candle-tables.js",
    "src/chart.js",
    "src/demo.js",
    "src/format.js",
    "src/icon.svg",
    "src/live.js",
    "src/main.js",
    "src/parts.js",
    "src/plot.js",
    "src/stage-graph.js",
    "src/style.css",
    "src/swagger.js",
    "src/views/candles.js",
    "src/views/cluster.js",
    "src/views/editor.js",
    "src/views/jobs.js",
    "src/views/keys.js",
    "src/views/query.js",
    "src/views/rejects.js",
    "src/views/tables.js",
    "vendor/LICENSES.txt",
    "vendor/lightweight-charts.js",
    "vendor/preact.js",
];

fn media_type(path: &str) -> &'static str {
    match path.rsplit_once('.').unwrap_or_default().1 {
        "js" => "text/javascript; charset=utf-8",
        "css" => "text/css; charset=utf-8",
        "svg" => "image/svg+xml",
        "txt" => "text/plain; charset=utf-8",
        _ => "text/html; charset=utf-8",
    }
}

pub fn routes() -> Router {
    FILES.iter().chain(&[("/", INDEX)]).fold(Router::new(), |routes, &(path, content)| {
        // A browser must not mix the files of two versions after an upgrade.
        let caching = (header::CACHE_CONTROL, "no-cache");
        let headers = [(header::CONTENT_TYPE, media_type(path)), (header::CONTENT_SECURITY_POLICY, POLICY), caching];
        routes.route(path, get((headers, content)))
    })
}

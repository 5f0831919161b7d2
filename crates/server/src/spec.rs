//! All the routes, and the OpenAPI document that is made from them.

use std::sync::Arc;

use axum::Router;
use serde_json::json;
use utoipa::OpenApi;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::app::App;
use crate::ports::{coordination, topics, values};
use crate::problem::{MEDIA_TYPE, Problem};
use crate::tables::{self, audit, explain, reads};
use crate::{scrape, site, wire};

#[derive(OpenApi)]
#[openapi(
    info(title = "retide", description = "Event-time windows that you can correct."),
    components(schemas(Problem))
)]
struct Base;

/// The router, and its document.
pub(crate) fn routes() -> (Router<Arc<App>>, String) {
    let (router, spec) = OpenApiRouter::with_openapi(Base::openapi())
        .routes(routes!(tables::list_tables))
        .routes(routes!(tables::create_table, tables::get_table, tables::drop_table))
        .routes(routes!(tables::post_events, audit::get_events))
        .routes(routes!(audit::get_event_history))
        .routes(routes!(audit::retract_events))
        .routes(routes!(tables::advance_watermark))
        .routes(routes!(tables::rebuild::rebuild_table))
        .routes(routes!(tables::erase::erase_key))
        .routes(routes!(tables::schedule::update_schedule, tables::schedule::get_schedule))
        .routes(routes!(reads::get_rows))
        .routes(routes!(tables::adjustments::get_adjustments))
        .routes(routes!(reads::get_rejects))
        .routes(routes!(explain::explain))
        .routes(routes!(reads::get_changes))
        .routes(routes!(topics::list_topics))
        .routes(routes!(topics::get_topic, topics::drop_topic))
        .routes(routes!(topics::append_entries, topics::read_entries))
        .routes(routes!(topics::trim_topic))
        .routes(routes!(topics::get_cursor, topics::save_cursor))
        .routes(routes!(values::get_latest, values::apply_transition))
        .routes(routes!(values::get_value, values::set_value, values::delete_value))
        .routes(routes!(values::publish, values::subscribe))
        .routes(routes!(coordination::get_counter, coordination::add_to_counter))
        .routes(routes!(coordination::reserve))
        .routes(routes!(coordination::reconcile))
        .routes(routes!(coordination::get_queue, coordination::enqueue))
        .routes(routes!(coordination::drain))
        .routes(routes!(coordination::list_leases))
        .routes(routes!(
            coordination::get_lease,
            coordination::acquire_lease,
            coordination::register_lease,
            coordination::evict_lease
        ))
        .routes(routes!(coordination::renew_lease))
        .routes(routes!(site::replay))
        .routes(routes!(site::health))
        .routes(routes!(scrape::metrics))
        .split_for_parts();

    // The document is plain data, which always serializes.
    let mut spec = serde_json::to_value(spec).unwrap_or_default();
    // What is true of every route is said once, here.
    spec["components"]["securitySchemes"] = json!({"token": {"type": "http", "scheme": "bearer"}});
    spec["security"] = json!([{"token": []}, {}]);
    let problem = json!({"description": "A refusal", "content": {MEDIA_TYPE: {"schema": {"$ref": "#/components/schemas/Problem"}}}});
    let paths = spec["paths"].as_object_mut().into_iter().flat_map(|paths| paths.values_mut());
    for operation in paths.filter_map(|path| path.as_object_mut()).flat_map(|path| path.values_mut()) {
        operation["responses"]["default"] = problem.clone();
    }
    let spec = spec.to_string();
    let served = spec.clone();
    (
        router.merge(site::lab()).route("/openapi.json", axum::routing::get(async move || wire::json_response(served))),
        spec,
    )
}

/// The OpenAPI document.
pub fn openapi() -> String {
    routes().1
}

//! The store's ports, for any language.

pub(crate) mod coordination;
pub(crate) mod topics;
pub(crate) mod values;

/// Declares the bodies of requests, which refuse a field that they do not know.
macro_rules! requests {
    ($($shape:item)+) => {$(
        #[derive(serde::Deserialize, utoipa::ToSchema)]
        #[serde(deny_unknown_fields)]
        $shape
    )+};
}

/// Declares the bodies of answers.
macro_rules! answers {
    ($($shape:item)+) => {$(
        #[derive(serde::Serialize, utoipa::ToSchema)]
        $shape
    )+};
}
use {answers, requests};

fn missing(what: &str, name: &str) -> crate::problem::Problem {
    crate::problem::Problem::new("not-found", format!("there is no {what} {name:?}"))
}

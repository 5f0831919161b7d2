//! The server's pages by offset, its search for keys, and its rejects in reverse.

use serde_json::Value;

use crate::Desk;
use crate::serve::{Client, Server};

/// A list from an offset to its end, in pages of two.
fn list_from(client: &Client, query: &str, list: &str, offset: usize) -> Vec<Value> {
    let mut items = Vec::new();
    let mut cursor = String::new();
    loop {
        let page = client.ok(&format!("GET /v1/tables/t/{query}&limit=2&offset={offset}{cursor}"), "");
        items.extend(page[list].as_array().unwrap().iter().cloned());
        let Some(next) = page["next"].as_str() else { return items };
        cursor = format!("&cursor={next}");
    }
}

#[test]
fn an_offset_and_the_cursors_after_it_give_the_rest_of_each_list() {
    let desk = Desk::new();
    let server = Server::start(&desk, "");
    let client = server.client();
    client.ok("PUT /v1/tables/t", r#"{"time": "t", "key": ["k"], "id": "id", "tumbling": "10", "adjust": "100"}"#);
    for round in 0..12 {
        let time = round % 3 * 10;
        let records = format!("id,k,t\na{round},Äcme,{time}\nb{round},bo,{time}\nc,bad,x{round}\nd,bad,y{round}\n");
        client.ok("POST /v1/tables/t/events", &records);
        client.ok("POST /v1/tables/t/watermark", if round < 3 { r#"{"to": 0}"# } else { r#"{"to": 20}"# });
    }
    let whole = |query: &str, list: &str| -> Vec<Value> {
        client.ok(&format!("GET /v1/tables/t/{query}"), "")[list].as_array().unwrap().clone()
    };
    let lists = [
        ("rows?from=0", "rows", 6),
        ("rows?search=%C3%A4C", "rows", 3),
        ("adjustments?after=0", "adjustments", 10),
        ("rejects?through=6", "rejects", 8),
        ("rejects?newest_first=true", "rejects", 24),
        ("rejects?newest_first=true&after=2&through=6", "rejects", 6),
        ("explain?key=bo&start=20", "members", 4),
        ("explain?key=bo&start=20&as_of=6", "steps", 1),
    ];
    for (query, list, count) in lists {
        let items = whole(query, list);
        assert_eq!(items.len(), count, "{query}");
        for offset in [0, 1, 3, count, count + 5] {
            assert_eq!(list_from(&client, query, list, offset), items[offset.min(count)..], "{query} from {offset}");
        }
    }
    let mut reversed = whole("rejects", "rejects");
    reversed.reverse();
    assert_eq!(whole("rejects?newest_first=true", "rejects"), reversed);
    assert_eq!(whole("rows?search=cme", "rows"), whole("rows?key=%C3%84cme", "rows"));
    let page = client.ok("GET /v1/tables/t/explain?key=bo&start=20&limit=1", "");
    assert_eq!([&page["member_count"], &page["step_count"]], [4, 4]);
}

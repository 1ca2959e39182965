use proptest::prelude::*;

use super::*;
use crate::log::line::tests::seeded;
use crate::status::{json, samples, table};

fn php() -> PhpHeaders {
    PhpHeaders { powered_by: Some("PHP/8.2.37".into()), charset: "UTF-8".into() }
}

fn parts(page: Page) -> (String, String) {
    let text = String::from_utf8(page.bytes).unwrap();
    let (head, body) = text.split_once("\r\n\r\n").unwrap();
    (format!("{head}\r\n"), body.to_owned())
}

fn status(pool: &PoolSnapshot, query: &str) -> (String, String) {
    parts(status_page(pool, query.as_bytes(), false, &php(), &TimeZone::UTC))
}

fn body(query: &str) -> String {
    status(&samples::pool(), query).1
}

#[test]
fn the_query_picks_the_format_as_in_php_fpm() {
    for (query, expected) in [
        ("", "Content-type: text/plain;charset=UTF-8"),
        ("JSON&a;json&a=json&jsonp&json[", "Content-type: text/plain;charset=UTF-8"),
        ("json&xml&html", "Content-type: text/html;charset=UTF-8"),
        ("json&xml=0", "Content-type: text/xml;charset=UTF-8"),
        ("openmetrics&+%6Ason[]=1", "Content-Type: application/json"),
        ("openmetrics", "Content-Type: application/openmetrics-text; version=1.0.0; charset=utf-8"),
    ] {
        assert_eq!(status(&samples::pool(), query).0, format!("X-Powered-By: PHP/8.2.37\r\n{UNCACHED}{expected}\r\n"));
    }
}

#[test]
fn head_gets_the_default_type_and_no_body() {
    let page = status_page(&samples::pool(), b"json", true, &PhpHeaders { powered_by: None, ..php() }, &TimeZone::UTC);
    assert_eq!(parts(page), (format!("{UNCACHED}Content-type: text/html; charset=UTF-8\r\n"), String::new()));
}

#[test]
fn text_pads_its_labels_and_rules_off_processes() {
    let (short, full) = (body(""), body("full"));
    assert!(short.starts_with("pool:                 www\nprocess manager:      static\n"));
    assert!(short.ends_with("max children reached: 6\nslow requests:        7\n"));
    let first = "
************************
pid:                  71
state:                Running
start time:           02/Jan/2027:08:10:21 +0000
start since:          60
requests:             4
request duration:     1500000
request method:       POST
request URI:          /a.php?x=<\"é&'
content length:       12
user:                 ann
script:               /srv/a.php
last request cpu:     0.00
last request memory:  0

****";
    assert!(full.starts_with(&(short + first)));
    assert!(full.ends_with("script:               -\nlast request cpu:     12.50\nlast request memory:  2097152\n"));
}

#[test]
fn json_is_spelled_as_php_spells_it() {
    let pool = concat!(
        r#"{"pool":"www","process manager":"static","start time":1798877421,"start since":60,"accepted conn":9,"#,
        r#""listen queue":0,"max listen queue":3,"listen queue len":511,"idle processes":1,"active processes":1,"#,
        r#""total processes":2,"max active processes":2,"max children reached":6,"slow requests":7"#,
    );
    assert_eq!(body("json"), format!("{pool}}}"));
    let full = body("json&full");
    assert!(full.starts_with(&format!(r#"{pool}, "processes":[{{"pid":71,"#)));
    assert!(full.contains(r#""request uri":"\/a.php?x=<\"\u00e9&'","#));
    assert!(full.ends_with(r#""last request cpu":12.50,"last request memory":2097152}]}"#));
}

#[test]
fn markup_is_laid_out_as_in_php_fpm() {
    for (query, piece) in [
        ("xml", "<?xml version=\"1.0\" ?>\n<status>\n<pool>www</pool>\n<process-manager>"),
        ("xml", "<slow-requests>7</slow-requests>\n</status>"),
        ("xml&full", "</slow-requests>\n<processes>\n<process><pid>71</pid><state>"),
        ("xml&full", "<request-uri>/a.php?x=&lt;&quot;é&amp;'</request-uri>"),
        ("xml&full", "</last-request-memory></process>\n</processes>\n</status>"),
        ("html", "<td>7</td></tr>\n</table>\n</body></html>"),
        ("html&full", "</table>\n<table border=\"1\">\n<tr><th>pid</th><th>state</th><th>start time</th>"),
        ("html&full", "</th></tr>\n<tr><td>71</td><td>Running</td><td>02/Jan/2027:08:10:21 +0000</td>"),
        ("html&full", "<td>2097152</td></tr>\n</table></body></html>"),
    ] {
        assert!(body(query).contains(piece), "{query} lacks {piece}");
    }
}

#[test]
fn openmetrics_has_a_sample_for_each_number() {
    let (_, text) = status(&PoolSnapshot { memory_peak: Some(8), ..samples::pool() }, "openmetrics&full");
    let samples = text.lines().filter_map(|line| Some(line.strip_prefix("phpfpm_")?.split_once(' ')?.1));
    assert_eq!(samples.collect::<Vec<_>>().join(" "), "1 60 9 0 3 511 1 1 2 2 6 7 8");
    assert!(text.ends_with("phpfpm_memory_peak 8\n# EOF\n"));
}

#[test]
fn ping_fails_only_for_a_wedged_pool() {
    let bare = PhpHeaders::default();
    let head = format!("Content-Type: text/plain\r\n{UNCACHED}");
    assert_eq!(parts(ping_page("pong", None, false, &bare)), (head.clone(), "pong".into()));
    assert_eq!(parts(ping_page("pong", None, true, &bare)), (head.clone(), String::new()));
    let wedged = ping_page("pong", Some("no worker starts"), false, &bare);
    assert_eq!(wedged.status, 503);
    assert_eq!(
        parts(wedged),
        (format!("Status: 503 Service Unavailable\r\n{head}"), "wedged: no worker starts".into())
    );
}

#[test]
fn php_settings_cannot_add_a_header() {
    let php = PhpHeaders { powered_by: Some("a\r\nX: 1".into()), charset: "b\nY: 2".into() };
    assert_eq!(parts(ping_page("pong", None, false, &php)).0.lines().count(), 4);
}

proptest! {
    #![proptest_config(seeded(128))]

    #[test]
    fn a_corrupt_snapshot_cannot_change_the_structure(pool in samples::corrupt_pool()) {
        let sound = PoolSnapshot { memory_peak: Some(0), ..samples::pool() };
        for (query, delimiter) in [("full", '\n'), ("openmetrics", '\n'), ("xml&full", '<'), ("html&full", '<')] {
            let count = |pool| status(pool, query).1.matches(delimiter).count();
            prop_assert_eq!(count(&pool), count(&sound));
        }
        let parsed: serde_json::Value = serde_json::from_str(&status(&pool, "json&full").1).unwrap();
        prop_assert_eq!(&parsed["pool"], &pool.name);

        let overview = samples::overview(vec![pool]);
        prop_assert_eq!(&json(&overview)["pools"][0]["name"], &parsed["pool"]);
        for table in [table::pools(&overview), table::requests(&overview)] {
            prop_assert_eq!(table.matches(char::is_control).collect::<String>(), "\n\n");
        }
    }
}

//! What the live page says of a site.

use testbed::until;

use super::site::{Site, quiet_pools};
use crate::kinds::Scripted;

const RUN_TIME: &str = "figure:nth-child(4) .figure";
const WAIT: &str = "figure:nth-child(5) .figure";

fn seconds_in(figure: &str) -> f64 {
    figure.strip_suffix(" s").and_then(|number| number.parse().ok()).unwrap_or_else(|| panic!("{figure:?} is no time"))
}

#[test]
fn the_pool_in_trouble_comes_first_with_the_path_and_memory_of_its_requests() {
    let mut site = Site::start(|base| base.pool("pm.wedged_after = 1s").pool(&quiet_pools(["calm".into()])));
    let _busy = [site.occupy("/checkout/pay", "a"), site.occupy("/<b>bold", "b"), site.ask("/")];
    site.open_page();
    site.page.wait_for_text("#verdict", "www is wedged");
    assert_eq!(site.page.text("#list b"), "www");
    let requests = site.page.text("tbody");
    assert!(requests.contains("MiB\tGET /checkout/pay ") && requests.contains("GET /<b>bold "), "{requests}");
    let report = site.page.eval("fetch('status.json').then((response) => response.text())").to_string();
    assert!(report.contains("/checkout/pay") && !report.contains("secret"), "{report}");
}

#[test]
fn the_percentile_is_near_the_truth_and_says_over_beyond_the_last_bucket() {
    let mut site = Site::start(|base| base);
    let _endless = site.occupy("/export", "endless");
    site.open_page();
    site.nginx.get("/report?sleep=3").ok();
    let shown = seconds_in(&site.page.wait_for_text(RUN_TIME, " s"));
    let taken = site.server.report("www")["running"]["sum_micros"].as_f64().unwrap() / 1e6;
    assert!((shown / taken - 1.0).abs() < 0.2, "{shown} s for a request of {taken} s");

    site.page.wait_until("parseFloat($('td.time').textContent) > 30");
    site.server.open("endless");
    assert_eq!(site.page.wait_for_text(RUN_TIME, "over"), "over 30 s");
}

#[test]
fn draining_workers_do_not_make_a_pool_full() {
    let mut site = Site::start(|base| base);
    let _busy = [site.occupy("/a", "a"), site.occupy("/b", "b")];
    site.open_page();
    assert_eq!(site.page.text("#verdict"), "www is full");
    site.server.reload();
    site.page.wait_for_text(".setup", "2 of 2 workers started · 2 more draining");
    assert_eq!(site.page.text("#verdict"), "The pool is healthy");
    assert_eq!(site.page.wait_for_text(".workers", "draining"), "0 / 2\n+ 2 draining");
    assert_eq!(site.page.text("tbody").matches("draining").count(), 2);
    assert!(!site.server.run(&["status"]).success().stdout.contains("full"));
}

#[test]
fn the_requests_of_an_old_master_are_not_denied() {
    let mut site = Site::start(|base| base);
    let _busy = site.occupy("/export", "busy");
    site.open_page();
    site.server.run(&["upgrade"]).success();
    let note = site.page.wait_for_text("#detail .empty", "is still finishing its requests");
    assert!(!note.contains("No request"), "{note}");
    for command in ["status", "trace"] {
        let text = site.server.run(&[command]).success().stdout;
        assert!(text.contains("old") && text.contains("(pid "), "{text}");
    }
    site.server.open("busy");
    site.page.wait_for_text("#detail .empty", "No request is running.");
}

#[test]
fn a_page_opened_after_a_crash_or_amid_errors_says_so() {
    let mut site = Site::start(|base| base);
    assert_eq!(site.nginx.get("/cart?crash").status, 502);
    site.server.wait_for_log("exited on signal 9");
    site.open_page();
    assert_eq!(site.page.text("#verdict"), "www is crashing");

    for _ in 0..3 {
        assert_eq!(site.nginx.get("/cart?status=500").status, 500);
    }
    site.page.refresh();
    assert_eq!(site.page.wait_for_text("#verdict", "www"), "www is failing");
    assert_eq!(site.page.text(".problem"), "Failing: 100% of replies are 5xx");
}

#[test]
fn a_failed_reload_is_in_the_verdict_until_one_succeeds() {
    let mut site = Site::start(|base| base);
    let sound = std::fs::read(site.server.config()).unwrap();
    site.server.append_config("nonsense = 1");
    assert_ne!(site.server.run(&["reload"]).code, Some(0));
    site.nginx.get("/").ok();
    site.open_page();
    assert!(site.page.text("#verdict[data-level=warning]").starts_with("A reload failed at "));
    std::fs::write(site.server.config(), sound).unwrap();
    site.server.reload();
    site.page.wait_for_text("#verdict", "The pool is healthy");
}

#[test]
fn a_full_static_pool_shows_its_limit_and_how_long_its_queue_has_waited() {
    let mut site = Site::start(|base| base.pool("pm.status_path = /status"));
    let mut held = vec![site.occupy("/a", "a"), site.occupy("/b", "b")];
    held.extend((0..8).map(|_| site.ask("/")));
    until("the queue has waited", || {
        let pool = site.server.report("www");
        pool["queue"] == 8 && pool["queue_wait_micros"].as_u64() > Some(2_000_000)
    });
    site.open_page();
    assert!(site.page.text("dl").contains("Limit reached\n1 time\n"));
    assert!(site.page.text(".problem").starts_with("Queueing: 8 waiting, for up to "));
    assert!(seconds_in(&site.page.text(WAIT)) >= 2.0);
    assert_eq!(site.server.get("/status?json").json()["max children reached"], 0, "as in php-fpm");

    site.server.open("a");
    until("the queue is empty", || site.server.report("www")["queue"] == 0);
    site.page.refresh();
    assert_eq!(site.page.wait_for_text(".problem", "Queueing"), "Queueing: 8 just waited");
}

#[test]
fn with_several_users_the_link_of_fpm_status_shows_paths_and_a_broken_pool_is_in_the_verdict() {
    testbed::needs_root!();
    let others = quiet_pools(["other".into()]) + "user = nobody\n[shop]\ntypo = 1";
    let mut site = Site::start(|base| base.global("skip_broken_pools = yes").pool(&others));
    let _busy = site.occupy("/checkout/pay", "a");
    site.open_page();
    site.page.wait_for_text("#verdict", "shop is broken");
    site.page.wait_for_text("#detail .empty", "open the link that fpm status prints");
    assert!(!site.page.text("tbody").contains("checkout") && site.page.text("dl").contains("CPU time"));
    let status = site.server.run(&["status", "--json"]).success().stdout;
    site.page.visit(serde_json::from_str::<serde_json::Value>(&status).unwrap()["monitor_link"].as_str().unwrap());
    site.page.wait_for_text("tbody", "/checkout/pay");
}

#[test]
fn a_pools_group_shows_its_memory_throttling_and_kills() {
    let mut site = Site::start(|base| base);
    site.open_page();
    // Only the virtual machine has cgroups, and it has no browser.
    site.page.eval(
        "const real = fetch;
        window.fetch = async (...words) => {
            const report = await (await real(...words)).json();
            report.pools[0].recent.memory_kills = 1;
            report.pools[0].group =
                { memory_bytes: 20 << 20, memory_limit_bytes: 64 << 20, memory_kills: 7, throttled_micros: 2e6 };
            return Response.json(report);
        }",
    );
    site.page.wait_for_text("#verdict", "www is out of memory");
    let facts = site.page.text("dl").split_whitespace().collect::<Vec<_>>().join(" ");
    assert!(facts.contains("MiB of 64") && facts.contains("Killed for memory 7 Throttled for 2"), "{facts}");
}

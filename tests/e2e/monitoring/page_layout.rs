//! Whether the live page can be read and used.

use serde_json::Value;

use super::site::{Site, quiet_pools};
use crate::kinds::Scripted;

const SIZES: [(u32, u32); 3] = [(1360, 770), (900, 600), (390, 700)];

#[test]
fn the_verdict_stays_in_view_among_300_pools() {
    let mut site = Site::start(|base| base.pool(&quiet_pools((1..300).map(|number| format!("site{number}")))));
    site.open_page();
    assert_eq!(site.page.text("#verdict"), "All 300 pools are healthy");
    let starts = "fetch('status.json').then((it) => it.json()).then(({ pools }) => pools.map((it) => it.started))";
    assert_eq!(site.page.eval(starts), site.page.eval(starts), "the page would take a change for a restart");
    for (width, height) in SIZES {
        site.page.resize(width, height);
        site.page.wait_until(
            "const isInView = (element) => {
                const { x, y, width, height } = element.getBoundingClientRect();
                return element.contains(document.elementFromPoint(x + width / 2, y + height / 2));
            };
            const last = $('#list').lastElementChild;
            last.scrollIntoView({ block: 'center' });
            const showsBoth = isInView(last) && isInView($('#verdict'));
            scrollTo(0, document.body.scrollHeight);
            showsBoth && isInView($('#verdict'))",
        );
    }
}

#[test]
fn long_names_and_marks_are_shown_whole() {
    let names = ["staging", "production"].map(|end| format!("shop.customer_with_a_very_long_name.example.org_{end}"));
    let mut site = Site::start(|base| base.pool("pm.wedged_after = 1s").pool(&quiet_pools(names)));
    let _busy = [site.occupy("/a", "a"), site.occupy("/b", "b"), site.ask("/")];
    site.open_page();
    site.page.wait_for_text(".pool small", "Wedged: requests are waiting");
    for (width, height) in SIZES {
        site.page.resize(width, height);
        let cut = site.page.eval(
            "const overflows = (it) => it.scrollWidth > it.clientWidth || it.scrollHeight > it.clientHeight + 1;
            const elements = [...document.querySelectorAll('button.row, .pool > *, #verdict, #detail h2')];
            elements.filter(overflows).map((it) => it.textContent)",
        );
        assert_eq!(cut, Value::Array(Vec::new()), "at a width of {width}");
    }
}

#[test]
fn a_long_path_ends_in_an_ellipsis_and_no_path_reverses_text() {
    let mut site = Site::start(|base| base.pool("pm.max_children = 3"));
    let paths = [format!("/{}", "日".repeat(99)), format!("/{}", "%E6%97%A5".repeat(99)), "/a\u{202e}gnp/x".into()];
    let _busy = [site.occupy(&paths[0], "a"), site.occupy(&paths[1], "b"), site.occupy(&paths[2], "c")];
    site.open_page();
    let shown = site.page.eval("[...document.querySelectorAll('.path')].map((it) => it.textContent)");
    let expected = [format!("/{}…", "日".repeat(84)), format!("/{}…", "%E6%97%A5".repeat(28)), r"/a\u202egnp/x".into()];
    assert_eq!(shown, Value::from(&expected[..]));
}

#[test]
fn selected_text_outlasts_polls_and_its_request() {
    let mut site = Site::start(|base| base);
    let _busy = site.occupy("/checkout/pay", "busy");
    site.open_page();
    for (selector, text) in [("dl > :nth-child(3) dt", "Limit reached"), (".path", "/checkout/pay")] {
        site.page.eval(&format!("getSelection().selectAllChildren($({selector:?}))"));
        site.nginx.get("/").ok();
        site.await_poll();
        assert_eq!(site.page.eval("getSelection().toString()"), text);
    }
    site.server.open("busy");
    site.page.wait_for_text("tbody", "ended");
    assert_eq!(site.page.eval("getSelection().toString()"), "/checkout/pay");

    site.page.eval("const text = $('#master').firstChild; getSelection().setBaseAndExtent(text, 0, text, 7)");
    site.await_poll();
    assert_eq!(site.page.eval("getSelection().toString()"), "version", "the uptime beside it has changed");
    assert_eq!(site.page.eval("$('tbody').children.length"), 0);
}

#[test]
fn a_refresh_keeps_the_filter_and_the_chosen_pool() {
    let mut site = Site::start(|base| base.pool(&quiet_pools(["shop-a", "shop-b"].map(Into::into))));
    site.open_page();
    site.page.eval("$('#filter').focus()");
    site.page.type_text("shop");
    site.page.eval("$('#list').lastElementChild.click()");
    site.page.refresh();
    assert_eq!(site.page.wait_for_text("#detail h2", "shop"), "shop-b");
    assert_eq!(site.page.eval("$('#filter').value + $('#list').children.length"), "shop2");
}

#[test]
fn every_verdict_has_a_contrast_of_at_least_4_5() {
    // As WCAG 2 defines it. A canvas turns any way of writing a colour into bytes.
    const CONTRAST: &str = "
        const luminance = (colour) => {
            const canvas = new OffscreenCanvas(1, 1).getContext('2d');
            canvas.fillStyle = colour;
            canvas.fillRect(0, 0, 1, 1);
            const linear = (share) => (share <= 0.04045 ? share / 12.92 : ((share + 0.055) / 1.055) ** 2.4);
            const [red, green, blue] = [...canvas.getImageData(0, 0, 1, 1).data].map((byte) => linear(byte / 255));
            return 0.2126 * red + 0.7152 * green + 0.0722 * blue + 0.05;
        };
        const { color, backgroundColor } = getComputedStyle($('#verdict'));
        const [text, ground] = [color, backgroundColor].map(luminance);
        Math.max(text / ground, ground / text)";
    let mut site = Site::start(|base| base);
    site.open_page();
    for scheme in ["light", "dark"] {
        site.page.prefer_scheme(scheme);
        for level in ["ok", "warning", "critical"] {
            let contrast = site.page.eval(&format!("$('#verdict').dataset.level = '{level}'; {CONTRAST}"));
            assert!(contrast.as_f64() >= Some(4.5), "{contrast} for {level} in the {scheme} scheme");
        }
    }
}

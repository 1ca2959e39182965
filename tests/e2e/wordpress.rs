//! A real application from installation to upload, through nginx.

use testbed::http::{FORM, MULTIPART, multipart};
use testbed::{Nginx, WordPress};

use crate::fpm;

#[test]
fn wordpress_installs_logs_in_and_takes_an_upload() {
    let site = WordPress::start();
    let server = fpm().start();
    let nginx = Nginx::builder_for(site.root(), server.address()).keep_alive(4).start();

    assert_eq!(nginx.get("/").header("Location"), Some(&*nginx.url("/wp-admin/install.php")));
    site.install(&nginx);
    assert!(nginx.get("/").ok().contains("Hello world!"));

    assert_eq!(nginx.get("/wp-admin/media-new.php").status, 302, "a visitor is sent to the login page");
    let login = nginx.post("/wp-login.php", FORM, format!("log={}&pwd={}", WordPress::USER, WordPress::PASSWORD));
    assert_eq!(login.header("Location"), Some(&*nginx.url("/wp-admin/")), "{login:?}");
    let cookies = login.headers.iter().filter(|(name, _)| name == "set-cookie");
    let cookies = cookies.filter_map(|(_, value)| value.split(';').next()).collect::<Vec<_>>().join("; ");

    let form = nginx.send("GET", "/wp-admin/media-new.php", &[("Cookie", &cookies)], b"").unwrap().ok();
    let nonce = form.split(r#"name="_wpnonce" value=""#).nth(1).and_then(|rest| rest.split('"').next()).unwrap();
    let image = std::fs::read(site.root().join("wp-content/themes/twentytwentythree/screenshot.png")).unwrap();
    let body = multipart(&[("action", "upload-attachment"), ("_wpnonce", nonce)], "async-upload", "shot.png", &image);
    let headers = [("Cookie", &*cookies), ("Content-Type", MULTIPART)];
    let upload = nginx.send("POST", "/wp-admin/async-upload.php", &headers, &body).unwrap().json();
    assert_eq!(upload["success"], true, "{upload}");

    let url = upload["data"]["url"].as_str().unwrap();
    assert!(nginx.get(url.strip_prefix(&nginx.url("")).unwrap()).body == image, "{url} is not the uploaded file");
}

"""The console, used as a person would in headless Chromium."""

import json
import re
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

HTML = '<img src=x onerror="alert(1)"></script>'
expect.set_options(timeout=20_000)


@pytest.fixture(scope="session")
def browser():
    chromium = shutil.which("chromium")
    assert chromium, "chromium is not on PATH"
    with sync_playwright() as playwright:
        flags = ["--disable-gpu", "--disable-quic", "--disable-background-networking"]
        yield playwright.chromium.launch(executable_path=chromium, args=flags)


@pytest.fixture
def page(browser, node, prefix):
    """Logged in. A script error, a breach of the security policy or a request to elsewhere fails the test."""
    with browser.new_context(base_url=node.http) as context:
        page, faults = context.new_page(), []
        page.on("pageerror", faults.append)
        page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
        page.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))
        page.on("request", lambda request: request.url.startswith(node.http + prefix) or faults.append(request.url))
        page.goto(prefix or "/")
        page.get_by_label("User name").fill("guest")
        page.get_by_label("Password").fill("guest")
        page.keyboard.press("Enter")
        expect(page.get_by_role("heading", name="Overview")).to_be_visible()
        yield page
        assert faults == []


def go(page, link):
    with page.expect_navigation():
        page.get_by_role("link", name=link, exact=True).first.click()


def attempt(page, button, fields=None):
    """Opens a dialog, fills in its fields by their labels and submits it."""
    page.get_by_role("button", name=button, exact=True).first.click()
    dialog = page.get_by_role("dialog")
    for label, value in (fields or {}).items():
        field = dialog.get_by_label(re.compile(f"^{re.escape(label)}"))
        is_choice = field.evaluate("field => field.tagName") == "SELECT"
        field.select_option(value) if is_choice else field.fill(value)
    dialog.locator("button.primary").click()
    return dialog


def do(page, button, fields=None):
    with page.expect_navigation():
        attempt(page, button, fields)


def listed(node, *command):
    return sorted(node.ctl(*command, "--silent").stdout.splitlines())


@pytest.mark.parametrize("prefix", ["", "/ops/mq"])
def test_a_message_expires_into_a_dead_letter_queue_and_is_replayed(page, node):
    go(page, "Queues")
    expect(page.get_by_text("No queues yet")).to_be_visible()
    do(page, "New queue", {"Name": "orders.dead"})
    do(page, "New queue", {"Name": "orders", "Message TTL": "200", "Dead-letter routing key": "orders.dead"})
    expect(page.get_by_role("row").nth(1).locator(".badge")).to_have_text(["D", "TTL", "DLX", "DLK"])
    go(page, "orders")
    do(page, "Publish", {"Payload": "order 17"})
    go(page, "Queues")
    expect(page.get_by_role("row", name="orders.dead").locator(".number").first).to_have_text("1")

    go(page, "Dead letters")
    expect(page.get_by_role("row").nth(1)).to_contain_text("ordersexpired1")
    page.locator("summary").click()
    expect(page.locator("pre")).to_have_text("order 17")
    expect(page.locator(".history")).to_contain_text("expired in orders")
    with node.connect() as connection:
        channel, received = connection.channel(), []
        channel.basic_consume("orders", lambda *delivery: received.append(delivery[-1]), auto_ack=True)
        do(page, "Replay")
        expect(page.locator("#toast")).to_have_text("Moved 1 message.")
        expect(page.get_by_text("No dead letters")).to_be_visible()
        while not received:
            connection.process_data_events(1)
    assert received == [b"order 17"]


@pytest.mark.parametrize("prefix", ["/ops/mq"])
def test_nothing_leads_out_of_a_path_prefix(page, node, prefix):
    sections = page.get_by_role("navigation", name="Sections").get_by_role("link").all_inner_texts()
    for link in [*sections, "Exchanges", "amq.topic"]:
        go(page, link)
        addresses = page.evaluate("[...document.querySelectorAll('a[href], form')].map((to) => to.href ?? to.action)")
        assert [address for address in addresses if not address.startswith(f"{node.http}{prefix}/")] == []
    go(page, "Vhosts")
    do(page, "New vhost", {"Name": "shop"})
    page.goto(f"{prefix}/no/such/page")
    go(page, "Back to Overview")
    page.get_by_role("button", name="Log out").click()
    expect(page).to_have_url(f"{node.http}{prefix}/login")


def test_editing_a_users_tags_keeps_the_password(page, node):
    go(page, "Users")
    do(page, "Edit", {"Tags": "administrator, ops"})
    assert listed(node, "list_users") == ["guest\t[administrator, ops]"]
    node.ctl("authenticate_user", "guest", "guest")


def test_names_headers_and_payloads_stay_text(page):
    go(page, "Queues")
    do(page, "New queue", {"Name": HTML})
    go(page, HTML)
    expect(page.get_by_role("heading", level=1)).to_have_text(HTML)
    do(page, "Add binding", {"From exchange": "amq.topic", "Routing key": HTML})
    do(page, "Publish", {"Payload": HTML, "Headers": json.dumps({HTML: HTML})})
    go(page, "Peek")
    expect(page.locator("pre")).to_have_text(HTML)
    expect(page.locator(".properties").last).to_have_text(HTML * 2)
    for link in ("Peek", "Summary", "Topology", "Queues"):
        go(page, link)
        expect(page.locator("main")).to_contain_text("<img src=x")
        expect(page.locator("main img, main script")).to_have_count(0)


def test_a_refusal_is_shown_in_its_form(page):
    go(page, "Queues")
    dialog = attempt(page, "New queue", {"Name": "q", "Message TTL": "-1"})
    expect(dialog.get_by_role("alert")).to_contain_text("invalid arg 'x-message-ttl'")
    expect(dialog.get_by_label("Name", exact=True)).to_have_value("q")


def test_a_confirmation_has_the_present_count_and_can_be_declined(page, node):
    node.ctl("declare", "queue", "q")
    page.goto("/queue?vhost=/&name=q")
    with node.connect() as connection:
        channel = connection.channel()
        channel.confirm_delivery()
        for _ in range(3):
            channel.basic_publish("", "q", b"x")
    page.get_by_role("button", name="Purge").click()
    expect(page.get_by_role("dialog")).to_contain_text("3 messages will be dropped")
    page.keyboard.press("Enter")
    expect(page.get_by_role("dialog")).to_have_count(0)
    assert listed(node, "list_queues") == ["q\t3"]
    do(page, "Purge")
    assert listed(node, "list_queues") == ["q\t0"]
    do(page, "Delete")
    expect(page.get_by_text("No queues yet")).to_be_visible()


def test_queues_are_searched_sorted_and_paged(page, node):
    queues = [{"name": f"job.{number:02}", "vhost": "/"} for number in range(60)]
    node.ctl("import_definitions", stdin=json.dumps({"queues": queues}))
    go(page, "Queues")
    go(page, "Next")
    expect(page.locator("td .name")).to_have_text([f"job.{number}" for number in range(50, 60)])
    go(page, "Name")
    page.get_by_role("columnheader", name="Name").get_by_role("link").click()
    expect(page.locator("td .name").first).to_have_text("job.59")
    page.keyboard.press("/")
    page.keyboard.type("JOB.1")
    expect(page.locator("td .name")).to_have_text([f"job.{number}" for number in range(19, 9, -1)])


def test_a_delayed_message_is_cancelled(page):
    go(page, "Exchanges")
    do(page, "New exchange", {"Name": "later", "Type": "x-delayed-message", "After a delay": "direct"})
    go(page, "later")
    for message_id in ("a/1", "b"):
        do(page, "Publish", {"Delay": "3600000", "Message id": message_id})
    go(page, "2 delayed")
    do(page, "Cancel message")
    expect(page.locator("tbody tr")).to_have_text([re.compile("^in (59m|1h).*b")])


def test_an_administrator_sets_up_a_vhost_and_carries_its_definitions(page, node):
    go(page, "Vhosts")
    do(page, "New vhost", {"Name": "eu/shop"})
    go(page, "Users")
    do(page, "New user", {"Name": "app", "Password": "secret"})
    do(page, "Set permissions", {"User": "app", "Vhost": "eu/shop", "Configure": ""})
    assert listed(node, "list_user_permissions", "app") == ["eu/shop\t\t.*\t.*"]
    go(page, "Policies")
    fields = {"Name": "cap", "Vhost": "eu/shop", "Max length": "5", "Other keys": '{"dead-letter-exchange": ""}'}
    do(page, "New policy", fields)
    do(page, "Edit", {"Max length": "7"})
    (policy,) = listed(node, "list_policies", "-p", "eu/shop")
    assert '{"dead-letter-exchange":"","max-length":7}' in policy

    go(page, "Import and export")
    with page.expect_download() as download:
        page.get_by_role("link", name="Download definitions").click()
    node.ctl("delete_vhost", "eu/shop")
    page.get_by_label("Definitions file").set_input_files(download.value.path())
    page.get_by_role("button", name="Import").click()
    expect(page.locator(".report")).to_contain_text("Imported")
    assert listed(node, "list_policies", "-p", "eu/shop") == [policy]

    connection = node.connect("eu/shop", "app", "secret")
    go(page, "Connections")
    do(page, "Close")
    with pytest.raises(Exception, match="CONNECTION_FORCED"):
        connection.sleep(20)


def test_findings_and_alarms_are_shown(page, node):
    with node.connect() as connection:
        connection.channel().queue_declare("q", durable=True, arguments={"x-dead-letter-exchange": "gone"})
    go(page, "Topology")
    expect(page.locator(".findings")).to_contain_text("'gone' does not exist")
    expect(page.locator(".node.faulty title")).to_have_text("queue q")
    go(page, "Overview")
    node.ctl("set_vm_memory_high_watermark", "0")
    expect(page.locator("#alarms")).to_contain_text("Publishers are blocked: memory")

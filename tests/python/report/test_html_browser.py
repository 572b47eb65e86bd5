"""The HTML report in headless Chromium."""

import json
import math
import shutil
from xml.etree import ElementTree

import gpu_job
import pytest

pytestmark = pytest.mark.slow

DESK, PHONE = 1200, 375
AWKWARD = "</script><img src=x>\"'&amp;]]><!--"

# Pairs of labels that overlap, by separating axes because some are slanted, and labels that leave their chart.
MISPLACED_LABELS = """() => {
  const cornersOf = (text) => {
    const {x, y, width, height} = text.getBBox();
    return [[x, y], [x + width, y], [x + width, y + height], [x, y + height]]
        .map((point) => new DOMPoint(...point).matrixTransform(text.getScreenCTM()));
  };
  const apart = (a, b) => a.some((from, side) => {
    const to = a[(side + 1) % 4];
    return b.every((p) => (to.x - from.x) * (p.y - from.y) - (to.y - from.y) * (p.x - from.x) <= 0);
  });
  const faults = [];
  for (const svg of [...document.querySelectorAll('svg')].filter((each) => each.checkVisibility())) {
    const frame = svg.getBoundingClientRect();
    const labels = [...svg.querySelectorAll('text')].map((text) => [text.textContent, cornersOf(text)]);
    labels.forEach(([name, a], index) => {
      if (a.some((p) => p.x < frame.left - 1 || p.x > frame.right + 1 || p.y < frame.top - 1 || p.y > frame.bottom + 1))
        faults.push([name]);
      for (const [other, b] of labels.slice(0, index)) if (!apart(a, b) && !apart(b, a)) faults.push([name, other]);
    });
  }
  return faults;
}"""


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    program = shutil.which("chromium")
    assert program, "install chromium"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def page(browser):
    """Fails the test if the report logs anything or asks for another file."""
    context = browser.new_context(viewport={"width": DESK, "height": 900}, offline=True)
    page = context.new_page()
    page.set_default_timeout(60_000)
    complaints = []
    page.on("console", lambda message: complaints.append(message.text))
    page.on("pageerror", lambda error: complaints.append(str(error)))
    page.on("request", lambda request: request.is_navigation_request() or complaints.append(request.url))
    yield page
    context.close()
    assert complaints == []


@pytest.fixture
def show(eaves, page, tmp_path):
    """Runs a command and opens its report."""

    def show(*arguments):
        path = tmp_path / "report.html"
        eaves.run(*arguments, "--html", path)
        assert path.stat().st_size < 2_000_000
        page.goto(path.as_uri())

    return show


def settle(page):
    page.evaluate("() => new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))")


def check_layout(page):
    for width in (PHONE, DESK):
        page.set_viewport_size({"width": width, "height": 900})
        settle(page)
        assert page.evaluate(MISPLACED_LABELS) == []
        assert page.evaluate("() => document.documentElement.scrollWidth") <= width


def write_trace(path, rank=0, ranks=1, late=0, name="custom"):
    """Two steps of 10 ms on an A100: a product of side 1,024 in 200 us, `name` in 1.5 ms, and an all-reduce."""
    events = []

    def add(category, name, start, duration, **args):
        where = {"pid": 0, "tid": 7} if category == "kernel" else {"pid": 100, "tid": 100}
        events.append({"ph": "X", "cat": category, "name": name, "ts": start, "dur": duration, "args": args, **where})

    def launch(operator, kernel, start, duration, **args):
        link = len(events)
        add("cpu_op", operator, start, 50, **args)
        add("cuda_runtime", "cudaLaunchKernel", start + 10, 10, correlation=link)
        add("kernel", kernel, start + 30, duration, correlation=link, device=0, stream=7)

    shapes = {"Input Dims": [[1024, 1024]] * 2, "Input type": ["float"] * 2}
    for step in range(2):
        start = 1_000_000 + step * 10_000
        add("user_annotation", f"ProfilerStep#{step}", start, 10_000)
        launch("aten::mm", "sgemm", start + 100, 200, **shapes)
        launch(name, name, start + 1000, 1500, **shapes)
        launch("nccl:all_reduce", "ncclKernel_AllReduce_RING_LL_Sum_float", start + 4000 + late, 5000 - late)
    device = {"id": 0, "name": "NVIDIA A100-SXM4-80GB", "totalGlobalMem": 85_000_000_000}
    header = {"deviceProperties": [device], "distributedInfo": {"rank": rank, "world_size": ranks}}
    path.write_text(json.dumps({**header, "traceEvents": events}))
    return path


def column(page, section, title):
    index = page.locator(f"#{section} th").all_text_contents().index(title)
    return page.locator(f"#{section} tbody tr:visible td:nth-child({index + 1})").all_text_contents()


def microseconds(text):
    number, unit = text.split()
    return float(number) * {"ns": 1e-3, "us": 1, "ms": 1e3, "s": 1e6}[unit]


def saved_chart(page, section):
    with page.expect_download() as download:
        page.locator(f"#{section} .save").first.click()
    assert download.value.suggested_filename.endswith(".svg")
    return ElementTree.parse(download.value.path()).getroot()


def test_findings_come_first_and_no_labels_overlap(show, page):
    show("demo")
    assert page.locator("section").first.get_attribute("id") == "findings"
    assert page.locator(".partial").count() == 0
    check_layout(page)
    page.evaluate("() => { const text = document.querySelector('svg text'); text.after(text.cloneNode(true)); }")
    assert len(page.evaluate(MISPLACED_LABELS)) == 1, "the check sees a planted overlap"


def test_real_traces_are_laid_out_cleanly(show, page, shared):
    folders = sorted({path.parent for path in shared.glob("traces/*/*.json.gz")})
    assert folders
    for folder in folders:
        show("analyze", folder)
        check_layout(page)
        roofs = page.locator("#roofline svg.wide .roof").evaluate_all("(all) => all.map((roof) => roof.dataset.tip)")
        assert set(roofs) <= set(page.locator("#roofline svg.wide text").all_text_contents()), folder


def test_comparisons_and_sweeps_are_laid_out_cleanly(show, page, tmp_path):
    traces = [write_trace(tmp_path / f"{late}.json", late=late, name=AWKWARD) for late in (0, 2000)]
    for command in (["compare"], ["sweep", "--ranks", "1,2"], ["sweep", "--param", "batch=16,1024"]):
        show(*command, *traces)
        assert page.locator("svg.wide .roof").count() > 0
        check_layout(page)


def test_tables_sort_by_value_and_filter_all_rows(show, page):
    show("demo")
    folded = column(page, "operators", "Operator, per step")
    page.locator("#operators").get_by_text("Show all").click()
    names = column(page, "operators", "Operator, per step")
    assert names[: len(folded)] == folded != names
    heading = page.locator("#operators th", has_text="total CPU")
    for descending in (True, False):
        heading.click()
        times = [microseconds(text) for text in column(page, "operators", "total CPU") if text]
        assert times == sorted(times, reverse=descending)
    heading.click()
    assert column(page, "operators", "Operator, per step") == names

    page.locator("#operators").get_by_text("Show fewer").click()
    page.locator("#operators input").fill("BACKWARD softmax")
    wanted = [name for name in names if "backward" in name.lower() and "softmax" in name.lower()]
    assert column(page, "operators", "Operator, per step") == wanted
    assert set(wanted) - set(folded)

    modules = [name.strip() for name in column(page, "modules", "Module, per step")]
    assert len(modules) == 12
    assert modules[0].startswith("GPT")
    assert modules[-1].startswith("head")  # The last of 25 rows, and one of the heaviest.


@pytest.mark.parametrize(("width", "drawing"), [(DESK, "wide"), (PHONE, "narrow")])
def test_an_operator_lies_where_arithmetic_puts_it_and_names_itself(show, page, tmp_path, width, drawing):
    page.set_viewport_size({"width": width, "height": 900})
    show("analyze", write_trace(tmp_path / "trace.json"))
    svg = page.locator(f"#roofline svg.{drawing}")
    svg.locator(".mark[data-tip]").first.hover()
    tip = page.locator("#tip").inner_text()
    assert "aten::mm" in tip
    assert "10.7 TFLOP/s" in tip

    def centre(locator, axis):
        box = locator.bounding_box()
        return box[axis] + box["width" if axis == "x" else "height"] / 2

    flops = 2 * 1024**3
    for axis, ticks, value in [("x", ("1", "100"), flops / (3 * 4 * 1024**2)), ("y", ("1T", "10T"), flops / 200e-6)]:
        low, high = (centre(svg.get_by_text(tick, exact=True), axis) for tick in ticks)
        share = math.log10(value) / 2 if axis == "x" else math.log10(value / 1e12)
        assert centre(svg.locator(".mark[data-tip]").first, axis) == pytest.approx(low + share * (high - low), abs=2)


def test_the_timeline_zooms_pans_and_highlights(show, page, tmp_path):
    show("analyze", write_trace(tmp_path / "trace.json"))
    svg = page.locator("#timeline svg")
    kernel = svg.locator('[data-tip^="sgemm"]')

    def box():
        settle(page)
        return kernel.bounding_box()

    whole = svg.bounding_box()["width"]
    assert box()["width"] == pytest.approx(whole * 200 / 10_000, abs=2)
    kernel.hover()
    assert "200 us" in page.locator("#tip").inner_text()
    before = box()
    page.keyboard.down("Control")
    page.mouse.wheel(0, -100)
    page.keyboard.up("Control")
    assert box()["width"] > 1.3 * before["width"]
    assert box()["x"] < before["x"] + before["width"] / 2 < box()["x"] + box()["width"]

    kernel.dblclick()
    assert box()["width"] > 0.85 * whole
    page.get_by_label("Zoom out").click()
    before = box()
    assert before["width"] == pytest.approx(whole / 2.2, abs=3)
    page.mouse.move(before["x"] + 50, before["y"] + 5)
    page.mouse.down()
    page.mouse.move(before["x"] - 50, before["y"] + 5, steps=4)
    page.mouse.up()
    assert box()["x"] == pytest.approx(before["x"] - 100, abs=2)
    page.keyboard.press("w")
    assert box()["width"] > 1.3 * before["width"]
    assert page.evaluate(MISPLACED_LABELS) == []

    page.get_by_text("Reset").click()
    page.get_by_placeholder("Highlight").fill("GEMM")
    assert box()["width"] == pytest.approx(whole * 200 / 10_000, abs=2)
    assert svg.locator(".span:not(.faded)").count() == 1


def test_the_theme_follows_the_system_and_the_button_but_prints_light(show, page):
    def is_dark():
        settle(page)
        return page.evaluate("() => getComputedStyle(document.body).color.match(/\\d+/)[0] > 128")

    show("demo")
    assert not is_dark()
    page.emulate_media(color_scheme="dark")
    assert is_dark()
    page.emulate_media(media="print")
    assert not is_dark()
    page.emulate_media(media="screen")
    page.get_by_text("Theme").click()
    assert not is_dark()


@pytest.mark.parametrize("section", ["budget", "roofline", "memory", "timeline"])
def test_a_saved_chart_carries_its_own_styles(show, page, section):
    show("demo")
    svg = saved_chart(page, section)
    labels = [node.text for node in svg.iter("{http://www.w3.org/2000/svg}text")]
    assert set(page.locator(f"#{section} svg").first.locator("text").all_text_contents()) < set(labels)
    assert all(node.get("fill") and not node.get("class") for node in svg)
    assert "rgb(0, 114, 178)" in {node.get("fill") for node in svg}


def test_names_stay_text_everywhere(show, page, tmp_path):
    show("analyze", write_trace(tmp_path / "<b>&.json", name=AWKWARD))
    assert page.locator("img").count() == 0
    assert page.locator("script").count() == 1
    assert "<b>&.json" in page.title()
    for section, title in [("operators", "Operator"), ("shapes", "Operator"), ("kernels", "Kernel")]:
        assert AWKWARD in column(page, section, f"{title}, per step")
    page.locator('#timeline [data-tip^="</script>"]').last.dblclick()
    settle(page)
    page.locator('#timeline [data-tip^="</script>"]').last.hover()
    assert page.locator("#tip b").inner_text() == AWKWARD
    assert AWKWARD in [node.text for node in saved_chart(page, "timeline")]


@pytest.mark.parametrize(("ranks", "straggler"), [(2, 1), (256, 201)])
def test_ranks_stand_side_by_side_with_the_straggler_marked(show, page, tmp_path, ranks, straggler):
    (tmp_path / "job").mkdir()
    for rank in range(ranks):
        write_trace(tmp_path / f"job/rank{rank}.json", rank, ranks, late=4000 if rank == straggler else rank)
    show("analyze", tmp_path / "job")
    check_layout(page)
    bars = page.locator("#ranks svg.wide .zone")
    assert bars.count() == ranks
    assert column(page, "ranks", "Rank")[0] == str(straggler)
    assert page.locator("#ranks svg.wide").get_by_text(str(straggler), exact=True).is_visible()
    bars.nth(straggler).hover()
    assert f"Rank {straggler} is last" in page.locator("#tip").inner_text()


def test_a_truncated_trace_is_marked_partial_wherever_the_reader_is(show, page, tmp_path):
    path = write_trace(tmp_path / "trace.json")
    path.write_text(path.read_text()[:-300])
    show("analyze", path)
    assert page.locator("#warnings li").count() > 0
    page.locator("#timeline").scroll_into_view_if_needed()
    assert 0 <= page.locator("nav .partial").bounding_box()["y"] < 50


@pytest.mark.parametrize("arguments", [("llama3-8b", "--nodes", 4), ("resnet50", "--nodes", 6, "--per-node", 1)])
def test_a_plan_shows_its_strategies_and_its_links(show, page, arguments):
    show("plan", *arguments)
    check_layout(page)
    assert "batch" in page.locator("#strategy svg.wide text").all_text_contents()
    assert any("busy" in label for label in page.locator("#cluster svg.wide text").all_text_contents())


def test_the_timeline_joins_ranks_and_totals_a_range(show, page, tmp_path):
    (tmp_path / "job").mkdir()
    folder = gpu_job.write_gpu_job(tmp_path / "job")
    show("analyze", folder)
    svg = page.locator("#timeline svg")
    svg.scroll_into_view_if_needed()
    settle(page)
    sums = svg.locator('[data-tip^="ncclDevKernel_AllReduce"]')
    early, late = (sums.nth(rank).bounding_box() for rank in (0, 1))
    assert early["x"] + early["width"] == pytest.approx(late["x"] + late["width"], abs=2)
    assert early["width"] > 1.8 * late["width"]
    # Seven launches on each rank, and one from the late rank to the other.
    assert svg.locator(".arrow").count() == 15
    sums.first.click()
    settle(page)
    assert svg.locator(".arrow").count() == 2

    product = svg.locator('[data-tip^="sgemm"]').first
    product.hover()
    assert "64 × 2 × 1" in page.locator("#tip").inner_text()  # noqa: RUF001
    assert "25%" in page.locator("#tip").inner_text()
    box = product.bounding_box()
    page.keyboard.down("Shift")
    page.mouse.move(box["x"] - 20, box["y"] + 5)
    page.mouse.down()
    page.mouse.move(box["x"] + box["width"] / 2, box["y"] + 5, steps=3)
    page.mouse.up()
    page.keyboard.up("Shift")
    totals = page.locator('.totals dt:text("rank 0: gpu:0 stream 7") + dd').inner_text().split()
    assert (totals[0], float(totals[1]), totals[2]) == ("sgemm", pytest.approx(4, abs=0.1), "ms")

    page.locator("#findings li", has_text="waits").filter(has_text="input").get_by_text("Show on the").first.click()
    settle(page)
    assert "enumerate(DataLoader)" in page.locator(".totals").inner_text()
    assert svg.locator(".selection").bounding_box()["width"] == pytest.approx(svg.bounding_box()["width"] / 3, abs=5)

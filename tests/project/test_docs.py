"""Runs each ```console block of the docs, and compares what it prints. Examples run on EMR too."""

import re
import subprocess

import pytest

from manual import EXAMPLES, PAGES, PAGES_WITH_COMMANDS, run_page
from rig.nodes import LocalRunnerNode
from support import ROOT

# Sends each job to EMR instead, and puts its output where the example expects it.
ON_THE_RIG = """streamstep() {
    local words=("$@") i output=
    [[ $* == *mono* ]] && { command streamstep "$@"; return; }  # EMR's nodes have no Mono.
    for i in "${!words[@]}"; do
        [[ ${words[i]} == --output ]] && output=${words[i + 1]} && words[i + 1]=s3://jobs/$output
    done
    command streamstep "${words[@]}"
    [[ -z $output ]] || { command streamstep fetch "s3://jobs/$output" got && mv got "$output"; }
}
"""


def get_page_name(page):
    return str(page.relative_to(ROOT))


@pytest.mark.parametrize("page", PAGES_WITH_COMMANDS, ids=get_page_name)
def test_page(page, aws, needs):
    aws.emr.node = LocalRunnerNode()
    if "streamstep setup --bucket my-jobs" not in page.read_text():
        subprocess.run(["streamstep", "setup", "--bucket", "my-jobs"], check=True)
    assert run_page(page, needs)


@pytest.mark.parametrize("page", EXAMPLES, ids=get_page_name)
def test_example(page, needs):
    assert run_page(page, needs)


@pytest.mark.slow
@pytest.mark.parametrize(
    "page", [p for p in EXAMPLES if "--output" in p.read_text()], ids=get_page_name
)
def test_example_on_the_emr_rig(page, real_emr, needs):
    run_page(page, needs, ON_THE_RIG)
    assert real_emr.sent("RunJobFlow")


@pytest.mark.parametrize("page", [*PAGES, *EXAMPLES], ids=get_page_name)
def test_link_targets_exist(page):
    links = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())
    assert [link for link in links if not (page.parent / link).exists()] == []

"""The fleet page's server and routes. All are read-only."""

import threading
import time
from dataclasses import dataclass
from urllib.parse import urlencode

from bottle import Bottle, HTTPError, request

from motord.clock import format_timestamp, is_clock_synced
from motord.config.web import WebSettings
from motord.fleet.state import FleetRow, FleetState
from motord.outputs.web.base_app import create_base_app
from motord.outputs.web.server import WebServer
from motord.presentation.log_lines import format_condition_counts
from motord.presentation.render import render_template

MOTORS_PER_PAGE = 200
MAX_LISTED_NODES = 40
MAX_QUERY_CHARS = 200
# Sorted rows are reused for this multiple of their computing time, up to the maximum age.
CACHE_COST_RATIO, MAX_CACHE_AGE_S = 4, 0.5


@dataclass(frozen=True, slots=True)
class FleetHeader:
    """The members of a `Snapshot` that the page frame shows."""

    node: str
    time: str
    clock_synced: bool | None


class FleetPage(WebServer):
    def __init__(self, settings: WebSettings, state: FleetState) -> None:
        super().__init__("fleet page", settings)
        self._state = state
        self._rows_lock = threading.Lock()
        self._cached_rows: tuple[list[FleetRow], str] = [], ""
        self._rows_expiry_s = 0.0

    def _get_rows_and_counts(self) -> tuple[list[FleetRow], str]:
        """Return the sorted rows and their condition counts, shared among concurrent viewers."""
        with self._rows_lock:
            if (start_s := time.monotonic()) >= self._rows_expiry_s:
                rows = self._state.list_rows()
                counts = format_condition_counts(row.view.condition for row in rows)
                lifetime_s = min(CACHE_COST_RATIO * (time.monotonic() - start_s), MAX_CACHE_AGE_S)
                self._cached_rows, self._rows_expiry_s = (
                    (rows, counts),
                    time.monotonic() + lifetime_s,
                )
            return self._cached_rows

    def _create_app(self, on_loopback: bool) -> Bottle:
        app = create_base_app(self._settings, on_loopback)
        app.get("/", callback=self._render_overview)
        app.get("/motor", callback=self._render_motor_page)
        return app

    def _render_overview(self) -> str:
        """Render page `page` of the motors on `node` that match every word of `q`."""
        query, node, page_text = (
            request.query.getunicode(key) or "" for key in ("q", "node", "page")
        )
        if len(query) > MAX_QUERY_CHARS:
            raise HTTPError(400, f"q may have at most {MAX_QUERY_CHARS} characters.")
        if page_text and not (page_text.isdecimal() and len(page_text) < 10):
            raise HTTPError(400, f"page is {page_text[:40]!r}, but must be a whole number.")
        rows, counts = self._get_rows_and_counts()
        matches = [row for row in rows if node in ("", row.node)]
        for word in query.casefold().split():
            matches = [row for row in matches if word in row.search_text]
        page_count = max(1, -(-len(matches) // MOTORS_PER_PAGE))
        page = min(max(int(page_text or 1), 1), page_count)
        first_index = (page - 1) * MOTORS_PER_PAGE
        links = {
            label: "?" + urlencode({"q": query, "node": node, "page": number})
            for label, number in (("Previous", page - 1), ("Next", page + 1))
            if 1 <= number <= page_count
        }
        return self._render_page(
            "fleet",
            counts=counts,
            query=query,
            node_filter=node,
            nodes=self._state.list_nodes(),
            max_node_count=MAX_LISTED_NODES,
            rows=matches[first_index : first_index + MOTORS_PER_PAGE],
            first_index=first_index,
            match_count=len(matches),
            links=links | ({"Show all": "./"} if query or node else {}),
        )

    def _render_motor_page(self) -> str:
        try:
            row = self._state.get_row(*map(request.query.getunicode, ("node", "name")))
        except KeyError:
            raise HTTPError(404, "There is no such motor.") from None
        return self._render_page(
            "fleet_motor", motor=row.view, node=row.node, stale_reason=row.stale_reason
        )

    def _render_page(self, template: str, **values: object) -> str:
        problem = self._state.broker_problem
        return render_template(
            template,
            now=FleetHeader("fleet", format_timestamp(), is_clock_synced()),
            problems=[f"No connection to the broker: {problem}"] if problem else [],
            **values,
        )

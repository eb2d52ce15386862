"""Drives headless Chromium over its DevTools pipe."""

import base64
import json
import os
import select
import shutil
import subprocess
from pathlib import Path
from typing import Any

CHROMIUM_PATH = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
CHROMIUM_FLAGS = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--hide-scrollbars",
    "--remote-debugging-pipe",
]
DESKTOP_WIDTH, PHONE_WIDTH = 1280, 390
TIMEOUT_SECONDS = 120


class Browser:
    def __init__(self, profile_directory: Path) -> None:
        flags = [*CHROMIUM_FLAGS, f"--user-data-dir={profile_directory}"]
        if os.geteuid() == 0:
            flags.append("--no-sandbox")
        command = ["sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1', "sh", str(CHROMIUM_PATH), *flags]
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)
        self._buffer = b""
        self._message_id = 0
        self._session = {}
        self.events = []
        target = self.send_command("Target.createTarget", url="about:blank")
        self._session = self.send_command("Target.attachToTarget", flatten=True, **target)
        for domain in ("Page", "Runtime", "Log", "Network"):
            self.send_command(f"{domain}.enable")

    def close(self) -> None:
        self._process.terminate()
        self._process.communicate()

    def send_command(self, method: str, **params: Any) -> dict[str, Any]:
        self._message_id += 1
        message = {"id": self._message_id, "method": method, "params": params, **self._session}
        self._process.stdin.write(json.dumps(message).encode() + b"\0")
        while (response := self._receive_message()).get("id") != self._message_id:
            pass
        assert "error" not in response, response
        return response["result"]

    def open_page(self, page: Path, width: int) -> None:
        self.send_command(
            "Emulation.setDeviceMetricsOverride", width=width, height=900, deviceScaleFactor=1, mobile=width < 700
        )
        self.events.clear()
        self.send_command("Page.navigate", url=page.resolve().as_uri())
        while not self._get_events("Page.loadEventFired"):
            self._receive_message()

    def evaluate_script(self, expression: str) -> Any:
        response = self.send_command("Runtime.evaluate", expression=expression, returnByValue=True)
        assert "exceptionDetails" not in response, response
        return response["result"].get("value")

    def get_texts(self, selector: str) -> list[str]:
        """Return the text of each visible element that matches `selector`."""
        query = f"[...document.querySelectorAll({json.dumps(selector)})]"
        return self.evaluate_script(
            f"{query}.filter(element => element.checkVisibility()).map(element => element.textContent.trim())"
        )

    def click(self, selector: str, text: str) -> None:
        """Send a mouse click to the first visible element that matches `selector` and has this `text`."""
        x, y = self.evaluate_script(f"""{{
            const element = [...document.querySelectorAll({json.dumps(selector)})]
                .find(element => element.checkVisibility() && element.textContent.trim() === {json.dumps(text)});
            element.scrollIntoView({{block: "center", inline: "end"}});
            const box = element.getBoundingClientRect();
            [box.x + box.width / 2, box.y + box.height / 2] }}""")
        for event_type in ("mousePressed", "mouseReleased"):
            self.send_command("Input.dispatchMouseEvent", type=event_type, x=x, y=y, button="left", clickCount=1)

    def get_errors(self) -> list[Any]:
        """Return each console message, and the URL of each network request."""
        requests = [event["request"]["url"] for event in self._get_events("Network.requestWillBeSent")]
        messages = self._get_events("Runtime.exceptionThrown", "Runtime.consoleAPICalled", "Log.entryAdded")
        return messages + [url for url in requests if not url.startswith(("file:", "data:"))]

    def save_screenshot(self, path: Path) -> None:
        clip = {**self.send_command("Page.getLayoutMetrics")["cssContentSize"], "scale": 1}
        path.write_bytes(
            base64.b64decode(self.send_command("Page.captureScreenshot", clip=clip, captureBeyondViewport=True)["data"])
        )

    def _get_events(self, *methods: str) -> list[Any]:
        return [event["params"] for event in self.events if event.get("method") in methods]

    def _receive_message(self) -> dict[str, Any]:
        while b"\0" not in self._buffer:
            assert select.select([self._process.stdout], [], [], TIMEOUT_SECONDS)[0], "Chromium timed out"
            chunk = self._process.stdout.read(1 << 20)
            assert chunk, "Chromium has exited"
            self._buffer += chunk
        message, _, self._buffer = self._buffer.partition(b"\0")
        self.events.append(json.loads(message))
        return self.events[-1]

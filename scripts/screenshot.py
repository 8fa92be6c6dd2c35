"""Play the demo's recording, and save the screen as docs/images/tui.svg once the store refuses writes."""

import asyncio
import re
from pathlib import Path

from kvdoctor.demo.recording import OPTIONS, SECONDS_PER_FRAME, recorded_servers
from kvdoctor_tui.app import KvdoctorApp
from kvdoctor_tui.feed import Feed

OUTPUT = Path(__file__).parents[1] / "docs/images/tui.svg"
SIZE = (168, 32)


async def main() -> None:
    app = KvdoctorApp(Feed(recorded_servers(), OPTIONS, SECONDS_PER_FRAME), readonly=True, note="recording")
    async with app.run_test(size=SIZE), asyncio.timeout(120):
        while not (app.frame.view and app.frame.view.report.status == "critical"):
            await asyncio.sleep(SECONDS_PER_FRAME)
        await asyncio.sleep(6 * SECONDS_PER_FRAME)
        picture = app.export_screenshot(title="kvdoctor demo --tui")
    # Without its web font, so that viewing the picture fetches nothing.
    picture = re.sub(r"@font-face \{.*?\}", "", picture, flags=re.DOTALL)
    picture = picture.replace("<text ", '<text xml:space="preserve" ')
    OUTPUT.parent.mkdir(exist_ok=True)
    OUTPUT.write_text(picture.replace("Fira Code", "Menlo, Consolas, DejaVu Sans Mono"), encoding="utf-8")


if __name__ == "__main__":
    asyncio.run(main())

"""Asking a server that nobody named for its numbers."""

from msgspec.structs import replace

from kvdoctor.collectors.host.background import Background
from kvdoctor.collectors.urls import url_source
from kvdoctor.effective.addresses import THIS_MACHINE
from kvdoctor.errors import KvdoctorError
from kvdoctor.model import Component, Contact, Gap, Outcome, Snapshot
from kvdoctor.options import Options
from kvdoctor.readers.joining import merge


class Scraper:
    def __init__(self, url: str, server: str, options: Options) -> None:
        # With a name for where the address was found, the user's token stays away from it.
        self._target = url_source(url, options, named_by=server)
        self._reading = Background(self._target.collect, options.timeout)
        self._has_answered = False

    def begin(self) -> None:
        self._reading.begin()

    def merge_into(self, component: Component, snapshot: Snapshot, is_main: bool) -> None:
        try:
            result = self._reading.result() or self._target.overdue()
        except KvdoctorError as error:
            snapshot.gaps.append(Gap(component.name, f"{self._target.name}: {error}"))
            return
        snapshot.gaps += result.gaps
        part = result.components[0]
        assert part.contact, "a target says how the attempt went"
        answered = part.contact.outcome is Outcome.ANSWERED
        self._has_answered |= answered
        if answered:
            merge(component, part)
        if is_main and (answered or self._is_its_fault(part.contact, component)):
            component.contact = replace(part.contact, named_by="")
        elif not answered:
            advice = "; name it with --url" if part.contact.outcome is Outcome.DENIED else ""
            snapshot.gaps.append(
                Gap(component.name, f"{self._target.name} gave no numbers: {part.contact.detail}{advice}")
            )

    def close(self) -> None:
        self._target.close()

    def _is_its_fault(self, contact: Contact, component: Component) -> bool:
        """A first failure may be kvdoctor's own: TLS that it was not told of, or a firewall before a container."""
        if contact.outcome in (Outcome.DENIED, Outcome.REFUSED):
            return False
        frozen = contact.outcome is Outcome.TIMED_OUT and component.network == THIS_MACHINE
        return self._has_answered or frozen or "HTTP 5" in contact.detail

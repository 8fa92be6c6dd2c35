"""Asking a server that nobody named for its numbers."""

from msgspec.structs import replace

from kvdoctor.errors import KvdoctorError
from kvdoctor.inputs.joining.signals import merge
from kvdoctor.live.host.background import Background
from kvdoctor.live.urls import url_source
from kvdoctor.model import Component, Contact, Gap, Outcome, Snapshot
from kvdoctor.model.options import Access
from kvdoctor.products.addresses import THIS_MACHINE


class Scraper:
    def __init__(self, url: str, server: str, access: Access) -> None:
        # With a name for where the address was found, the user's token stays away from it.
        self._target = url_source(url, access, named_by=server)
        self._reading = Background(self._target.collect, access.timeout)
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
        self._has_answered |= part.answered
        if part.answered:
            merge(component, part)
        if is_main and (part.answered or self._is_its_fault(part.contact, component)):
            component.contact = replace(part.contact, named_by="")
        elif not part.answered:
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

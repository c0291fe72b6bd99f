"""Traced messages in FIPA's string encoding."""

from collections.abc import Iterable, Iterator

from parlons_protocols.acl import IN_FIPA, JSON, Acl, AgentId, content_text, to_text

from .reader import Said, Trace


def acl_texts(trace: Trace, pages: Iterable[list[Said]]) -> Iterator[str]:
    """The system is the platform. What FIPA has no parameter for goes into extensions, such as `:X-at`."""
    platform = trace.run().get("system") or "parlons"

    def agent(name: str) -> AgentId:
        return AgentId(name if "@" in name else f"{name}@{platform}")

    for said in (said for page in pages for said in page):
        others = said.others()
        content = others["content"]
        extensions = {
            "at": repr(said.at),
            "performative": said.performative if said.performative in IN_FIPA else None,
            "topic": others.get("topic"),
            "caused-by": others.get("caused_by"),
            "tags": content_text(others.get("tags")),
        }
        message = Acl(
            performative=IN_FIPA.get(said.performative, said.performative),
            sender=agent(said.sender),
            receivers=(agent(said.receiver),),
            reply_to=(agent(others["reply_to"]),) if others.get("reply_to") else (),
            content=content_text(content),
            language=others.get("language") or (None if isinstance(content, str | None) else JSON),
            encoding=others.get("encoding"),
            ontology=others.get("ontology"),
            protocol=said.protocol,
            conversation_id=said.conversation_id,
            reply_with=others.get("reply_with") or said.id,
            in_reply_to=said.in_reply_to,
            reply_by=others.get("reply_by"),
            extensions={name: value for name, value in extensions.items() if value is not None},
        )
        yield to_text(message)

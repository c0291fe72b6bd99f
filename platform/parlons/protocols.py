"""The public names that come from `parlons_protocols`. lazy-loader can export only a package's own modules."""

from parlons_protocols import Description, Expression, Message, Order, Protocol, ProtocolError

__all__ = ["Description", "Expression", "Message", "Order", "Protocol", "ProtocolError"]

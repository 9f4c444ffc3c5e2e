"""The gateway adds the vault's secrets to a cell's model and service requests, and counts their cost."""

from ocomb.gateway.access import Access, Meter, Tokens, model_url, service_url
from ocomb.gateway.door import Door, Gateway

__all__ = ["Access", "Door", "Gateway", "Meter", "Tokens", "model_url", "service_url"]

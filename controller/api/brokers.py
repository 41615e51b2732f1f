"""Message brokers: how to reach one, and what to publish to it."""

from typing import Annotated, Literal, Self
from urllib.parse import urlsplit

from pydantic import Field, model_validator

from controller.api.base import Json, Model
from controller.api.common import Tls
from controller.api.marks import Render
from controller.api.problems import Invalid


class AmqpConnection(Model):
    """RabbitMQ, or another AMQP 0-9-1 broker."""

    url: Annotated[str, Render.TEXT]
    """`amqp://user:password@host:5672/vhost`, or `amqps://` for TLS."""
    username: Annotated[str | None, Render.TEXT] = None
    """Replaces the URL's user. With no user at all, the client certificate logs in."""
    password: Annotated[str | None, Render.TEXT] = None
    """Replaces the URL's password; use `${secret(...)}`."""
    tls: Tls | None = None

    def target(self) -> Json:
        try:
            url = urlsplit(self.url.strip())
            return [url.hostname, url.port, url.path.removeprefix("/") or "/"]
        except ValueError:
            raise Invalid("not a valid URL; percent-encode the password", ("amqp", "url")) from None


class KafkaSasl(Model):
    """A login for Kafka."""

    mechanism: Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"] = "PLAIN"
    """The SASL mechanism."""
    username: Annotated[str, Render.TEXT]
    """The user, or API key."""
    password: Annotated[str, Render.TEXT]
    """Its password; use `${secret(...)}`."""
    plaintext: bool = False
    """Log in without TLS, to a `SASL_PLAINTEXT` listener."""


class KafkaConnection(Model):
    """A Kafka cluster. TLS is on when `tls` (even `{}`) or `sasl` is set."""

    bootstrap_servers: Annotated[list[str], Render.TEXT] = Field(min_length=1, max_length=32)
    """Brokers to ask for the others, as `host:port`."""
    sasl: KafkaSasl | None = None
    tls: Tls | None = None

    def target(self) -> Json:
        return sorted(self.bootstrap_servers)


class SqsConnection(Model):
    """Amazon SQS in one region. The operator's own cloud identity is never used."""

    region: Annotated[str, Render.TEXT]
    """Such as `eu-west-1`."""
    endpoint: Annotated[str | None, Render.TEXT] = None
    """The service's URL, for a VPC endpoint or a compatible server. Default: the region's."""
    access_key_id: Annotated[str, Render.TEXT]
    """The access key's id."""
    secret_access_key: Annotated[str, Render.TEXT]
    """The access key's secret; use `${secret(...)}`."""
    session_token: Annotated[str | None, Render.TEXT] = None
    """The token that goes with temporary credentials."""
    tls: Tls | None = None

    def target(self) -> Json:
        return [self.region, self.endpoint]


class Publish(Model):
    """Send one message, as `json` or `text`, with the step's key in an `Idempotency-Key` header."""

    connection: Annotated[str, Render.TEXT]
    """An `amqp`, `kafka` or `sqs` Connection."""
    to: Annotated[str, Render.TEXT]
    """The queue or topic; with `exchange`, the routing key. An SQS queue may be given by its URL."""
    exchange: Annotated[str | None, Render.TEXT] = None
    """AMQP only: the exchange. Default: straight to the queue."""
    mandatory: bool = True
    """AMQP only: whether a queue must take the message at once. With `false` the exchange's word is enough,
    as a delayed-message exchange needs, and a message that has no route is dropped unnoticed."""
    ordering_key: Annotated[str | None, Render.TEXT] = None
    """Messages that share this stay in order: Kafka's record key, or the SQS message group."""
    headers: Annotated[dict[str, str], Render.TEXT] = Field(default_factory=dict)
    """Headers, or SQS message attributes."""
    json_: Annotated[Json, Render.VALUE] = Field(default=None, alias="json")
    """The body, as JSON."""
    text: Annotated[str | None, Render.TEXT] = None
    """The body, as UTF-8 text."""

    @model_validator(mode="after")
    def _check_body(self) -> Self:
        # An expression in `json` may yield null, which is still a body.
        if ("json_" in self.model_fields_set) == (self.text is not None):
            raise ValueError("set exactly one of json, text")
        return self

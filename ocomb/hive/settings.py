"""What `hive.toml` and `bees/BEE.toml` may say. docs/settings.md is the reference."""

from pathlib import Path
from typing import Annotated, Literal

from msgspec import Meta

from ocomb.hive.contract import Auth, BrightName, Duration, Enclosure, Limits, Money, Positive, Size, Table
from ocomb.hive.layout import Layout

Url = Annotated[str, Meta(pattern=r"^https?://[^\s/]\S*\Z", description="an http:// or https:// address")]
ProxyUrl = Annotated[str, Meta(pattern=r"^http://[^\s/]\S*\Z", description="an http:// address")]
Script = Annotated[str, Meta(pattern=r"^bees/[\w-]+\.py\Z", description='a file such as "bees/NAME.py"')]
Characters = Annotated[int, Meta(ge=200, le=500_000, description="a number from 200 to 500000")]

# fmt: off
SECRET_FILES = (
    ".env", ".env.*", "*.env", "!.env/", "!.env.example", "!.env.sample", "!.env.template", ".envrc",
    ".netrc", ".npmrc", ".pypirc", ".git-credentials", "id_rsa", "id_dsa", "id_ecdsa", "id_ed25519",
    "*.key", "*.pem", "*.p12", "*.pfx",
)
DEPENDENCY_FOLDERS = (
    "node_modules", ".venv", "venv", "site-packages", ".tox", ".nox", "target", "build", "dist", ".next",
    ".gradle",
)
CACHE_FOLDERS = (
    "__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache", ".hypothesis", ".cache", ".coverage",
    ".eslintcache", "*.egg-info", "htmlcov", ".nyc_output",
)
# fmt: on


class Provider(Table, frozen=True, kw_only=True):
    """A model API. `secret` names the vault entry that the gateway adds, and is empty for none."""

    url: Url
    api: Literal["anthropic", "openai", "gemini", "ollama"] = "openai"
    secret: str = ""


PROVIDERS = {
    "anthropic": Provider(url="https://api.anthropic.com", api="anthropic", secret="anthropic"),
    "openai": Provider(url="https://api.openai.com/v1", api="openai", secret="openai"),
    "gemini": Provider(url="https://generativelanguage.googleapis.com", api="gemini", secret="gemini"),
    "ollama": Provider(url="http://127.0.0.1:11434", api="ollama"),
}


class Service(Table, frozen=True, kw_only=True):
    """An upstream that the gateway signs in to. With `user`, the secret is a basic-auth password."""

    url: Url
    secret: str
    header: str = "Authorization: Bearer"
    user: str = ""
    methods: tuple[str, ...] = ("GET", "HEAD")
    paths: tuple[str, ...] = ("/*",)
    push: bool = False


class Landing(Table, frozen=True, kw_only=True):
    protected_branches: tuple[str, ...] = ("main", "master")
    protected_paths: tuple[str, ...] = ()
    dependency_folders: tuple[str, ...] = DEPENDENCY_FOLDERS
    cache_folders: tuple[str, ...] = CACHE_FOLDERS
    bulk_deletion: Positive = 50
    checks: tuple[str, ...] = ()
    red_first: str = ""
    keep_for: Duration = "30d"
    keep_size: Size = "5G"


class Guard(Table, frozen=True, kw_only=True):
    enforce: bool = True
    hub: Url | None = None
    hub_secret: str = "hub"
    floor: str = ""
    question_time: Duration = "10m"
    before_tool: tuple[str, ...] = ()
    after_tool: tuple[str, ...] = ()
    reviewer: str = ""


class Budget(Table, frozen=True, kw_only=True):
    """What all the bees together may spend."""

    tokens_per_day: Positive = 20_000_000
    cost_per_day: Money | None = None


class Horizon(Table, frozen=True, kw_only=True):
    """A bee's memory, with a budget in characters for each zone."""

    on: bool = False
    sharp: Characters = 12_000
    condensed: Characters = 6_000
    narrative: Characters = 3_000
    summariser: str = ""


class Waggle(Table, frozen=True, kw_only=True):
    """What one chain of messages may use, from the mission that began it."""

    hops: Positive = 4
    tokens: Positive = 5_000_000


class HiveSettings(Table, frozen=True, kw_only=True):
    version: Literal[1] = 1
    honey: str = "honey"
    bright: BrightName | None = None
    model: str = ""
    heartbeat: Duration = "30s"
    concurrency: Positive = 4
    enclosure: Enclosure = "bwrap"
    rootfs: str = ""
    image: str = ""
    staging: Literal["overlay", "copy"] = "overlay"
    seals: bool = True
    hide: tuple[str, ...] = SECRET_FILES
    toolchains: tuple[str, ...] = ()
    upstream_proxy: ProxyUrl | None = None
    auth: Auth | None = None
    providers: dict[str, Provider] = {}
    services: dict[str, Service] = {}
    landing: Landing = Landing()
    guard: Guard = Guard()
    budget: Budget = Budget()
    horizon: Horizon = Horizon()
    waggle: Waggle = Waggle()

    def honey_folder(self, layout: Layout) -> Path:
        return layout.honey(self.honey)


class AskedBadges(Table, frozen=True, kw_only=True):
    """Badges as the keeper writes them. `badges.in_full` gives what is left unsaid its default."""

    read: tuple[str, ...] | None = None
    write: tuple[str, ...] | None = None
    net: tuple[str, ...] = ()
    shell: bool = True
    services: tuple[str, ...] = ()
    talk: tuple[str, ...] = ()


class McpServer(Table, frozen=True, kw_only=True):
    command: Annotated[tuple[str, ...], Meta(min_length=1)]
    env: dict[str, str] = {}


class BeeSettings(Table, frozen=True, kw_only=True):
    version: Literal[1] = 1
    bright: BrightName
    model: str = ""
    provider: str = ""
    program: str = ""
    command: tuple[str, ...] = ()
    script: Script | None = None
    schedule: str = ""
    mission: str = ""
    check: str = ""
    reports_to: str = ""
    context: Positive = 16_384
    login: bool = False
    public: bool = False
    skills: tuple[str, ...] = ()
    mcp: dict[str, McpServer] = {}
    badges: AskedBadges = AskedBadges()
    limits: Limits = Limits()

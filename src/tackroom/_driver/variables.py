"""Environment variables that several agents share: a proxy's, and those of the clouds that serve models."""

from collections.abc import Mapping

#: What any program needs. `inherit_env=False` passes on these and the agent's own variables.
BASICS = (
    *("HOME", "PATH", "USER", "LOGNAME", "SHELL", "TERM", "TZ", "LANG", "LC_*", "XDG_*", "DBUS_SESSION_BUS_ADDRESS"),
    *("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY", "NODE_USE_ENV_PROXY", "NODE_USE_SYSTEM_CA"),
    *("SSL_CERT_FILE", "SSL_CERT_DIR", "NODE_EXTRA_CA_CERTS", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"),
    *("SYSTEMROOT", "COMSPEC", "PATHEXT", "USERPROFILE", "APPDATA", "LOCALAPPDATA", "TEMP", "TMP"),
)
#: The logins of Bedrock, Vertex and Azure, for an agent's `variables`.
AWS = ("AWS_*",)
GOOGLE_CLOUD = (
    *("GOOGLE_APPLICATION_CREDENTIALS", "GOOGLE_CLOUD_*", "GCLOUD_PROJECT"),
    *("CLOUDSDK_*", "CLOUD_ML_REGION", "VERTEX_*", "GCE_METADATA_*"),
)
AZURE = ("AZURE_*", "IDENTITY_ENDPOINT", "IDENTITY_HEADER", "MSI_ENDPOINT", "MSI_SECRET")

PROXIES = ("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "http_proxy", "https_proxy", "all_proxy")
LOOPBACK = "127.0.0.1"


def direct_loopback(env: Mapping[str, str]) -> dict[str, str]:
    """The user's exceptions to the proxy, with the address of our own servers. A proxy would see their tokens.

    Programs disagree on which spelling of the variable counts, and each falls back on the other.
    """

    def extended(listed: str) -> str:
        hosts = [host.strip() for host in listed.split(",") if host.strip()]
        return ",".join(hosts if LOOPBACK in hosts or hosts == ["*"] else [*hosts, LOOPBACK])

    upper, lower = env.get("NO_PROXY", ""), env.get("no_proxy", "")
    return {"NO_PROXY": extended(upper or lower), "no_proxy": extended(lower or upper)}

"""A credential that is easy to spot, settings that hold it, and the check that it did not get out."""

import base64

CANARY = "c4nary-7hq2"
# As the user name, it keeps on loopback a client that misreads where the password ends.
USER = "127.0.0.1"


def assert_absent(text: str, *secrets: str) -> None:
    """Fails if a secret is in `text`, as it is or as a client library would encode it."""
    __tracebackhide__ = True
    for secret in map(str.encode, (CANARY, *secrets)):
        forms = [secret.decode(), secret.hex(), str(list(secret))[1:-1]]
        # Its base64 depends on its place in a longer text.
        forms += [
            base64.b64encode(secret[skip:][: (len(secret) - skip) // 3 * 3]).decode() for skip in range(3)
        ]
        leaks = [line for line in text.splitlines() if any(form in line for form in forms)]
        assert not leaks, f"a credential shows in: {leaks[0][:1000]}"


def urls(scheme: str, address: str) -> list[str]:
    """A good URL that holds the canary, and then the ways in which people get one wrong."""
    passwords = [CANARY, *(f"{CANARY}{unescaped}{CANARY}" for unescaped in "/#?@%, ")]
    return [
        *(f"{scheme}://{USER}:{password}@{address}/" for password in passwords),
        f"{USER}:{CANARY}@{address}",
        f"wrong://{USER}:{CANARY}@{address}/",
        f"{scheme}://{USER}:{CANARY}@{address}x/",
        f"{scheme}://{address}/?password={CANARY}&unknown={CANARY}",
    ]

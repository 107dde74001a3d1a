"""The words by which the page and the command line recognise causes that have no field in the API.

Both also read older releases, so a phrase must never change. Code that words such an error builds
it from the phrase here.
"""

ACCESS_NOT_ASKED = "the API server could not be asked"
ACCESS_NOT_CHECKED = "access could not be checked"
AT_CLUSTER_SCOPE = "at the cluster scope"
READER_DENIED = "you may not sign in as"
"""The name of a release's reader account follows it."""

API_SERVER_ANSWERED = "the API server answered"
"""The HTTP status follows it."""
API_SERVER_SENT_NOTHING = "the API server sent nothing"
API_SERVER_UNREACHABLE = "cannot reach the API server"
CREDENTIALS_NOT_RENEWED = "cannot renew the credentials"

NO_ACCESS_CHECK = (ACCESS_NOT_ASKED, ACCESS_NOT_CHECKED)
"""The server cannot check the user's rights, because the API server does not answer it."""
API_SERVER_DOWN = (
    API_SERVER_UNREACHABLE,
    API_SERVER_SENT_NOTHING,
    *(f"{API_SERVER_ANSWERED} {status}" for status in (502, 503, 504)),
)
"""A call to the API server has failed, and may work later."""
SIGNED_OUT = (f"{API_SERVER_ANSWERED} 401", CREDENTIALS_NOT_RENEWED)
"""A call to the API server has failed, and will fail until the user signs in again."""

TRANSIENT_ENDING = "Healthy workloads report this in passing."
WAITING_ENDING = "Its pods have only just begun to wait for a node, as they do in a healthy drain."
NEVER_ONGOING = (TRANSIENT_ENDING, WAITING_ENDING)
"""The `ending` of a quiet problem that was never ongoing, and may still be reported."""

from potluck.garbage import lasting_imports
from potluck.transport.worker import Parent

parent = Parent()  # first, so that an agent which dies while torch loads leaves no orphan

with lasting_imports():
    from edge_agent.worker.requests import Requests

requests = Requests(parent)
parent.serve(requests.handle, requests.finish, requests.end)

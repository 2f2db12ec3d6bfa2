"""What the Responses and Messages APIs share: a history as one flat list of items, and the rules that need no more.

In Responses an item is an entry of `input`. In Messages it is one block of a message.
"""

// The parts of schema.graphql that the console reads.

type Role = "SYSTEM" | "DEVELOPER" | "USER" | "ASSISTANT" | "TOOL";
type WindowSize = "SHORT" | "MEDIUM" | "LONG" | "FULL";
type CompactionSize = "SMALL" | "MEDIUM" | "LARGE";
type CompactionStatus = "RUNNING" | "READY" | "APPLIED" | "UNDONE" | "CANCELLED" | "FAILED";
type LiveKind = "URL" | "REPOSITORY" | "HUBSPOT" | "SHAREPOINT" | "GOOGLE_DRIVE";
type BlockKind = "TEXT" | "DOCUMENT" | LiveKind;
type PromptPart = "systemPrompt" | "blocks" | "summary" | "pins" | "window" | "recall";

interface Identified {
  id: string;
}

interface Versioned extends Identified {
  version: string;
}

interface ErrorInfo {
  message: string;
}

interface ContentPart {
  type: string;
  text?: string;
  thinking?: string;
  refusal?: string;
  image_url?: { url?: string };
  file?: { filename?: string };
}

interface ChatMessage {
  role: string;
  name?: string;
  tool_call_id?: string;
  content?: string | ContentPart[] | null;
  refusal?: string | null;
  reasoning_content?: string | null;
  reasoning?: unknown;
  thinking_blocks?: ({ thinking?: string } | null)[];
  tool_calls?: { id: string; function?: { name: string; arguments: string } }[] | null;
}

interface Message extends Versioned {
  role: Role;
  content: string;
  html: string;
  chatMessage: ChatMessage;
  status: "COMMITTED" | "STREAMING" | "FAILED";
  finishReason: string | null;
  alternatives: {
    position: number;
    count: number;
    previous: Identified | null;
    next: Identified | null;
  } | null;
  error: ErrorInfo | null;
  usage: { inputTokens: number; outputTokens: number; cost: number | null } | null;
  pinned: boolean;
  tokens: number;
  createdAt: string;
  summaryOf: CompactionRecord | null;
  foldedBy: Identified | null;
}

type Pin = Pick<Message, "id" | "role" | "content" | "chatMessage" | "foldedBy">;

interface Block extends Versioned {
  kind: BlockKind;
  title: string;
  content: string;
  source: string | null;
  readAt: string | null;
  error: string | null;
  enabled: boolean;
  compactable: boolean;
  tokens: number;
  summaryOf: CompactionRecord | null;
}

interface CompactionRecord extends Identified {
  status: CompactionStatus;
  automatic: boolean;
  edited: boolean;
  blockIds: string[] | null;
  size: CompactionSize;
  model: string;
  sourceCount: number;
  tokensBefore: number;
  tokensSaved: number | null;
  promptTokensBefore: number;
  promptTokensAfter: number | null;
  processingMs: number | null;
  appliedAt: string | null;
}

interface Compaction extends CompactionRecord, Versioned {
  stale: boolean;
  warnings: string[];
  keepRecent: number;
  instructions: string | null;
  summary: string | null;
  characters: number | null;
  tokensAfter: number | null;
  skippedBlocks: Pick<Block, "title" | "compactable">[];
  fidelity: { total: number; kept: number; omissionCount: number; omissions: FidelityDetail[]; missing: FidelityDetail[]; unsupported: FidelityDetail[] } | null;
  error: ErrorInfo | null;
}

type CompactionState = Pick<Compaction, "id" | "status" | "stale" | "automatic" | "blockIds" | "error">;

interface FidelityDetail {
  text: string;
  quote: string | null;
}

interface CompactionProgress {
  stage: "QUEUED" | "READING" | "SUMMARIZING" | "CHECKING" | "FINISHED";
  fraction: number;
  draft: string;
}

interface PromptUsage {
  tokens: number;
  tokenBudget: number;
  fits: boolean;
  utilization: number;
  breakdown: Record<PromptPart, number>;
  omittedMessages: number;
  estimatedCost: number | null;
  warnings: string[];
}

interface Settings {
  systemPrompt: string | null;
  model: string | null;
  windowSize: WindowSize;
  windowMode: "SLIDING" | "STEPPED";
  tokenBudget: number | null;
  reservedTokens: number;
  recallTokens: number;
  autoCompaction: { threshold: number; size: CompactionSize; keepRecent: number } | null;
}

interface Overview extends Identified, Settings {
  title: string;
  pinCount: number;
  pinnedMessages: Pin[];
  contextBlocks: Identified[];
  latest: { totalCount: number; nodes: Pick<Message, "id" | "role" | "status" | "summaryOf">[] };
  continuation: Identified | null;
  compactions: { nodes: CompactionState[] };
  context: PromptUsage & {
    unfoldedTokens: number;
    shouldCompact: boolean;
    compactionCanHelp: boolean;
    messages: Identified[];
    recalled: Identified[];
    task: Identified | null;
    windowStart: Identified | null;
  };
}

interface ConversationChange {
  kind:
    | "CONVERSATION_UPDATED"
    | "CONVERSATION_DELETED"
    | "MESSAGES_ADDED"
    | "MESSAGES_UPDATED"
    | "MESSAGES_DELETED"
    | "BLOCKS_CHANGED"
    | "COMPACTION_CHANGED";
  messages: Identified[];
  removedIds: string[];
  compaction: (Identified & { status: CompactionStatus }) | null;
}

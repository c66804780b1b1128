"""The cues for writing in Chinese, Japanese and Korean, which are matched within words rather than as words."""

import re

from stratype.prompts.finding.context import Context


def _any_of(*lines: str) -> str:
    return f"(?:{'|'.join(' '.join(lines).split())})"


_WRITING = _any_of(
    "文字 字样 字樣 大字 汉字 漢字 字母 单词 單詞 文本 文案 字幕 标语 標語 口号 口號 题字 艺术字",
    "テキスト スローガン 見出し 単語 文言 キャプション",
    "글자 글씨 문구 문자 단어 텍스트 글귀 자막 슬로건",
)
_SIGNS = _any_of(
    "招牌 牌子 牌匾 匾额 路牌 门牌 标牌 灯牌 告示牌 指示牌 广告牌 廣告牌 横幅 橫幅 标签 標籤 黑板 霓虹灯 霓虹燈 对话框",
    "看板 標識 横断幕 プラカード ラベル 黒板 吹き出し 張り紙 貼り紙 ネオンサイン のれん 暖簾 ロゴ",
    "간판 표지판 팻말 현수막 배너 라벨 칠판 말풍선 네온사인 피켓 로고",
)
_WRITTEN_BEFORE = _any_of(
    "[写寫印刻绣繡标標题題][着著有上了下]", "上[书書写寫]", "[书書][写寫]", "[显顯]示[着著]?", "拼[出成]"
)
_WRITTEN_AFTER = _any_of(
    "[写寫印刻绣繡]在",
    "書[かいきく] 記され 印刷 印字 刻[まん] 刺繍 プリントされ 表示",
    "적[혀힌히혔은어] 쓰[여인였이] 써[져진있] 씌 쓴 새[겨긴] 인쇄 표시",
)

# What may come between a cue and its quotation: particles, words such as "on it", and counts of characters.
_LINK_BEFORE = _any_of("上面? 内容 內容 是 为 為 有 的 に は には 에 에는 은 는")
_LINK_AFTER = _any_of(
    "的 被 [红紅金白黑蓝藍绿綠黄黃]色 发光",
    "という との と の が を って 大きく 赤い 白い 黒い",
    "이?라고 이?라는 이?란 이 가 을 를 크게",
)
_COUNTED_CHARACTERS = "[一二两兩三四五六七八九十几幾0-9][个個]?大?字"

_CUE_BEFORE = re.compile(f"(?:{_WRITING}|{_SIGNS}|{_WRITTEN_BEFORE}){_LINK_BEFORE}{{0,3}}$")
_CUE_AFTER = re.compile(f"{_LINK_AFTER}{{0,3}}(?:{_WRITING}|{_SIGNS}|{_WRITTEN_AFTER}|{_COUNTED_CHARACTERS}|字$)")
_DENIAL_BEFORE = re.compile("(?:不要|没有|沒有|无|無|禁止).{0,4}$")
_STYLE_AFTER = re.compile("[的の]?(?:风格|風格|风|風|スタイル|스타일|풍|느낌)")


def has_cjk_cue(context: Context) -> bool:
    before = "".join(context.clause_before)
    after = "".join(context.clause_after)
    if _DENIAL_BEFORE.search(before) or _STYLE_AFTER.match(after):
        return False
    return bool(_CUE_BEFORE.search(before) or _CUE_AFTER.match(after))
